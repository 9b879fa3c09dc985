"""Rules about Docker."""
