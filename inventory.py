"""The hosts to look after. As it stands: this machine."""

import os

gpu_nodes = [
    (
        "@local",
        {
            "_sudo": os.geteuid() != 0,
            # "gpu_count": 8,
            # "gpu_default_runtime": True,
            # "gpu_device_list_strategy": "volume-mounts",
            # "gpu_containerd_config": {"debug": {"level": "warn"}},
        },
    ),
    # ("@openssh/gpu-01.example.com", {"ssh_user": "ubuntu", "_sudo": True}),
]
