"""Rules about running, failed and test containers."""
