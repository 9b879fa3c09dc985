"""Plans the stages from a bare OS to a GPU node."""
