"""Collects a snapshot, and changes nothing."""
