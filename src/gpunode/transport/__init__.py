"""Carries a request to a host and brings the reply back."""
