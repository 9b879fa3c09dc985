"""What gpunode changes in pyinfra itself, for the runs that use gpunode."""
