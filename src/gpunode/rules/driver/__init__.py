"""Rules about the kernel driver, its libraries and the cards."""
