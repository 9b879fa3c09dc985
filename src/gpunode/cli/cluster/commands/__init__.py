"""The `gpunode cluster` subcommands, each in the file of its own name."""
