"""What is wanted of a host, what was seen on it, and what that means."""
