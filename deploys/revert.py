"""Undo the latest run, or with --data gpu_revert=ID or =all, that run or every one. --dry shows the diff."""

from gpunode.deploys import revert

revert()
