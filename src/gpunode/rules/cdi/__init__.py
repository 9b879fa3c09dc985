"""Rules about CDI specs."""
