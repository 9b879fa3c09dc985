"""Saved plans. Nothing in one is sent to a host: an apply plans afresh, and goes on if the two agree."""
