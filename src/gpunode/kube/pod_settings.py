"""The settings of the pod through which `@kubernetes/` reaches a Node. No message here quotes a value."""

import re

from gpunode.kube.nodes import VALID_NAME

_IMAGE = re.compile(r"(?!.*//)[A-Za-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?", re.ASCII)


def image(value: object) -> str:
    if not isinstance(value, str) or not _IMAGE.fullmatch(value):
        raise ValueError("should be an image, such as registry.example/busybox:1.37, with no login")
    return value


def name(value: object) -> str:
    # `--data` reads a name of digits as a number.
    if type(value) not in (str, int) or not VALID_NAME.fullmatch(str(value)):
        raise ValueError("should be a Kubernetes name, of lower-case letters, digits and hyphens")
    return str(value)
