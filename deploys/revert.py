"""Undo the latest run, or every one with --data gpu_revert=all. Add --dry to read the diff first."""

from gpunode.deploys import revert

revert()
