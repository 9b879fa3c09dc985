"""The builder, as gpunode sees it from inside."""

nodes = [("@local", {"gpu_image_gpus": "l4,h100", "gpu_install_runtime": "containerd"})]
