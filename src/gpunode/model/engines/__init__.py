"""The container engines, each a subclass of `Engine` that `registry` lists."""
