"""A k3s cluster and a containerd node. Each list is a group, with its settings in group_data/.

`@openssh/` logs in with the system's ssh, so your ~/.ssh/config, agent and jump hosts apply.
"""

k3s_nodes = [
    ("@openssh/gpu-01.example.com", {"gpu_count": 8}),
    ("@openssh/gpu-02.example.com", {"gpu_count": 4}),
]

containerd_nodes = [
    ("@openssh/gpu-03.example.com", {"gpu_count": 1, "gpu_device_nodes": "node"}),
]
