"""What was seen on a host, and how to say what to read."""
