"""The NVIDIA Container Toolkit as it is installed and configured."""
