"""What the tests of the CDI rules share."""

from tests.support.hosts import RUNTIME, V2

MISSING, STALE, TOO_NEW, DOUBLE = (f"cdi-spec-{one}" for one in ("missing", "stale", "too-new", "duplicated"))
CDI_MODE = '[nvidia-container-runtime]\nmode = "cdi"\n'
PLUGINS_KIND = "k8s.device-plugin.nvidia.com/gpu"


def healthy_containerd(host, version="1.7.24", cri=""):
    runtimes = f"{V2}.containerd.runtimes"
    config = f"version = 2\n[{V2}]\n{cri}\n" + "".join(
        f'[{runtimes}.{name}]\nruntime_type = "io.containerd.runc.v2"\n' for name in ("runc", "nvidia")
    )
    config += f'[{runtimes}.nvidia.options]\nBinaryName = "{RUNTIME}"\n'
    return host.containerd(config, version).runs(nvidia=RUNTIME)


def fix(host, **settings):
    """The files that the plan changes. A second plan must be empty."""
    plan = host.write_plan(**settings)
    assert not host.plan(**settings).files
    return {path: change.after and host.read(path) for path, change in plan.files.items()}
