"""A host's GPUs: their device nodes, their users, and what containers see of them."""
