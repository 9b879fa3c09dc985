"""Rules about device nodes and access to them."""
