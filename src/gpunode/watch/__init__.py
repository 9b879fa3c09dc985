"""`gpunode watch`: checks its own host again and again, publishes the result, and may repair it."""
