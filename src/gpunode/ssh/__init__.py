"""How hosts are logged in to, under `gpunode` and `pyinfra` alike."""
