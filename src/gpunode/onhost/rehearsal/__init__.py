"""Starts a copy of an engine in a sandbox, to learn whether a restart is safe."""
