"""Matches the text of an error against the rules' symptoms."""
