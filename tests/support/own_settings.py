"""Values of `gpu_containerd_config`, spelled as in config version 2."""

CRI = "io.containerd.grpc.v1.cri"
ENDPOINT = "https://mirror.example.com"
ECR = "123456789012.dkr.ecr.example.com"  # It does not read as a name, so hosts mask it.
# It would act in a Go template and in MicroK8s's, and needs escapes in TOML.
PASSWORD = 'hunter2-{{ .Program }}-${SNAP}-"\\-\u00e9 #'


def cri(**values):
    return {"plugins": {CRI: values}}


def login(password=PASSWORD):
    return {"configs": {ECR: {"auth": {"username": "robot-account", "password": password}}}}


MIRROR = {"mirrors": {"docker.io": {"endpoint": [ENDPOINT]}}}
KATA = {"runtimes": {"kata": {"runtime_type": "io.containerd.runc.v2", "pod_annotations": ["kata.*"]}}}
EVERYWHERE = {"oom_score": 500, **cri(registry={**MIRROR, **login()}, containerd=KATA)}
