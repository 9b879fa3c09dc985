"""Users' files with a made-up secret, of no known shape, wherever a format has room for one."""

import hashlib
import re

from tests.support.hosts import V2

SECRET = re.compile(r"zq[a-p]{10}")


def plant(text):
    """Each `@@` becomes a word of letters alone, which differs from every other."""
    parts = text.split("@@")

    def secret(number):
        digits = hashlib.sha256(f"{number} {text}".encode()).hexdigest()[:10]
        return "zq" + "".join(chr(ord("a") + int(digit, 16)) for digit in digits)

    return parts[0] + "".join(secret(number) + part for number, part in enumerate(parts[1:]))


def leaks(*outputs):
    return SECRET.findall("\n".join(map(str, outputs))) + re.findall(NUMBER, str(outputs))


NUMBER = "4815162342"
# To go at the end of a version 2 file, where gpunode appends its handler.
REGISTRY = plant(f"""\
# The store wants @@, ask Ann.
[{V2}.registry.mirrors."https://ci:@@@mirror.example/v2?sig=@@"]
  endpoint = ["https://mirror.example/@@/v2?sig=@@", 'https://@@.example']
[{V2}.registry.configs."mirror.example".auth]
  username = "@@"
[plugins."io.containerd.site.v1.store"]
  path = "/@@"
  pin = {NUMBER}
  motto = '''
@@
'''
[{V2}.registry.headers]  # @@
  X-Store-Api = ["@@"]  # It was @@.
""")
CONTAINERD = (
    plant(f"""\
# @@
version = 2
[{V2}.containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"  # @@
[{V2}.containerd.runtimes.runc.options]
  SystemdCgroup = true
  Site = "@@"
""")
    + REGISTRY
)
TEMPLATE = plant(f"""\
{{{{/* @@ */}}}}
{{{{ template "base" . }}}}
{{{{- $site := "@@" }}}}
# @@
[plugins."io.containerd.site.v1.store"]
  a = {{{{ printf "%q" `@@` }}}}
  b = "@@-{{{{ $site }}}}-@@"
  c = {NUMBER}
""")
K3S_CONFIG = plant(f"""\
# @@
node-label:
  - site=@@
kubelet-arg: ["provider-id=@@"]
etcd-s3-bucket: @@  # @@
vpn: |
  @@
https-listen-port: {NUMBER}
""")
DAEMON_JSON = plant(f"""\
{{
  "registry-mirrors": ["https://mirror.example/?sig=@@"],
  "labels": ["site=@@"],
  "log-opts": {{"splunk-url": "@@", "tag": "@@"}},
  "shutdown-timeout": {NUMBER}
}}
""")
TOOLKIT = plant("""\
# @@
[nvidia-container-cli]
#root = "@@"
environment = ["SITE=@@"]
no-cgroups = false  # @@
licence = "@@"
""")
CRIO = plant("""\
[crio.runtime]
default_env = ["SITE=@@"]  # @@
[crio.runtime.runtimes.runc]
monitor_env = ["PATH=/usr/bin", "SITE=@@"]
""")
CDI_SPEC = plant("""\
cdiVersion: 0.5.0  # @@
kind: nvidia.com/gpu
annotations: {site: "@@"}
devices:
- name: all
  containerEdits:
    env: [WANDB_KEY=@@, NVIDIA_LICENCE=@@]
    hooks:
    - {hookName: createContainer, path: /usr/bin/nvidia-ctk, args: [nvidia-ctk, --site, @@]}
    mounts:
    - {hostPath: /usr/lib/libcuda.so.1, containerPath: /usr/lib/libcuda.so.1, options: [ro, "pass=@@"]}
""")
VARIABLES = plant("# @@\nSITE=@@\nexport OTHER='a @@'\n")
SYSCTL = plant("# @@\nkernel.domainname = @@\nfs.inotify.max_user_instances = 128\nnet.core.site = @@\n")
