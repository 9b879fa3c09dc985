"""The toolkit's stand-in does what NVIDIA's does. With GPUNODE_LAB_OVERLAY set, these test the original."""

import pytest

from lab import Node

pytestmark = [pytest.mark.lab, pytest.mark.extended]

CONFIG = "/etc/nvidia-container-runtime/config.toml"
NO_FILES = 'exec: "nvidia-smi": executable file not found in $PATH'
ALL = {"NVIDIA_VISIBLE_DEVICES": "all"}
LINK_CONTROL_NODE = """
mkdir -p /run/nvidia/driver/dev
mv /dev/nvidiactl /run/nvidia/driver/dev
ln -s /run/nvidia/driver/dev/nvidiactl /dev
"""
BARE_ROOT = """
mkdir -p /tmp/bundle/rootfs
cd /tmp/bundle/rootfs
cp --parents -L $(ldd /usr/bin/nvidia-smi | grep -o '/[^ ]*') .
"""


def set_key(node: Node, line: str) -> None:
    node.exec("sed", "-i", f"1i {line}", CONFIG, check=True)


def test_the_variable_needs_the_nvidia_handler(working_node: Node) -> None:
    env = {"NVIDIA_VISIBLE_DEVICES": "0"}
    assert NO_FILES in working_node.pod("nvidia-smi", "-L", env=env).stderr
    [gpu] = working_node.pod("nvidia-smi", "-L", env=env, handler="nvidia").stdout.splitlines()
    assert gpu.startswith("GPU 0: ")
    assert gpu.endswith("0)")


def test_both_accept_keys_act_with_no_restart(working_node: Node) -> None:
    mounts = ["/var/run/nvidia-container-devices/1"]
    assert NO_FILES in working_node.pod("nvidia-smi", "-L", handler="nvidia", mounts=mounts).stderr
    set_key(working_node, "accept-nvidia-visible-devices-as-volume-mounts = true")
    [gpu] = working_node.pod("nvidia-smi", "-L", handler="nvidia", mounts=mounts).stdout.splitlines()
    assert gpu.endswith("1)")
    set_key(working_node, "accept-nvidia-visible-devices-envvar-when-unprivileged = false")
    assert NO_FILES in working_node.gpu_pod().stderr


def test_a_missing_device_fails_and_a_link_serves_cri_alone(working_node: Node) -> None:
    missing = working_node.pod("true", devices=["/dev/absent"])
    assert "failed to generate spec: lstat /dev/absent: no such file or directory" in missing.stderr

    working_node.exec("sh", "-ec", LINK_CONTROL_NODE, check=True)
    by_path = working_node.pod("stat", "-c", "%F", "/dev/nvidiactl", devices=["/dev/nvidiactl"])
    assert by_path.stdout == "character special file\n"
    by_ctr = working_node.exec(
        "ctr", "run", "--device", "/dev/nvidiactl", "--rootfs", "/mnt", "probe", "true"
    )
    assert "not a device node" in by_ctr.stderr
    injected = working_node.pod("ls", "/dev", handler="nvidia", env=ALL).stdout.split()
    assert "nvidia0" in injected
    assert "nvidiactl" not in injected


def test_a_root_of_only_libc_and_an_empty_etc_is_enough(working_node: Node) -> None:
    working_node.exec("sh", "-ec", BARE_ROOT, check=True)
    ctr_run = (
        *("ctr", "run", "--rm", "--runc-binary", "/usr/bin/nvidia-container-runtime"),
        *("--env", "NVIDIA_VISIBLE_DEVICES=all", "--rootfs", "/tmp/bundle/rootfs"),
    )
    without_etc = working_node.exec(*ctr_run, "first", "/usr/bin/nvidia-smi", "-L")
    assert "/etc/ld.so.conf: no such file or directory" in without_etc.stderr
    working_node.exec("mkdir", "/tmp/bundle/rootfs/etc", check=True)
    assert working_node.exec(*ctr_run, "second", "/usr/bin/nvidia-smi", "-L").stdout.count("UUID") == 2


def test_create_injects_and_run_does_not(working_node: Node) -> None:
    bundle = f"""{BARE_ROOT}
        mkdir etc; cd ..; runc spec
        sed -i -e '/"terminal"/s/true/false/' -e 's/"sh"/"nvidia-smi", "-L"/' config.json
        sed -i 's/TERM=xterm/NVIDIA_VISIBLE_DEVICES=all/' config.json"""
    working_node.exec("sh", "-ec", bundle, check=True)
    ran = working_node.exec("nvidia-container-runtime", "run", "--bundle", "/tmp/bundle", "first")
    assert "executable file not found" in ran.stderr
    steps = "nvidia-container-runtime create -b /tmp/bundle second && nvidia-container-runtime start second"
    assert working_node.exec("sh", "-c", steps).stdout.count("UUID") == 2


def test_a_broken_file_fails_every_call_that_reads_it(working_node: Node) -> None:
    set_key(working_node, "= broken")
    assert "did not terminate successfully" in working_node.pod("true", handler="nvidia").stderr
    assert "error loading config" in working_node.exec("nvidia-container-runtime", "list").stderr
    for elsewhere in ("XDG_CONFIG_HOME=/absent", "NVIDIA_CTK_CONFIG_FILE_PATH=/absent"):
        assert working_node.exec("env", elsewhere, "nvidia-container-runtime", "list").returncode == 0


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        ("s/^#root/root/", 'failed to locate "libnvidia-ml.so."'),
        ('s/"auto"/"cdi"/', "unresolvable CDI devices nvidia.com/gpu=all"),
        ('s/"auto"/"csv"/', NO_FILES),
        ('s,"nvidia-ctk","/gone",', "fork/exec /gone: no such file or directory"),
        ('s/"auto"/"legacy"/;s,"nvidia-container-runtime-hook","/gone",', "fork/exec /gone: no such file"),
        ('s/"auto"/"legacy"/;s/compat32/gpu/', "error running hook: exit status 1, stdout: , stderr:"),
    ],
)
def test_a_wrong_value_fails_the_pod(working_node: Node, edit: str, error: str) -> None:
    working_node.exec("sed", "-i", edit, CONFIG, check=True)
    assert error in working_node.gpu_pod().stderr


def test_the_default_mode_passes_over_the_hooks_keys(working_node: Node) -> None:
    edit = "s,@/sbin,@/gone,;s/compat32/gpu/;s/^#no-cgroups = false/no-cgroups = true/"
    working_node.exec("sed", "-i", edit, CONFIG, check=True)
    assert working_node.gpu_pod().stdout.count("UUID") == 2


@pytest.mark.usefixtures("stand_ins_only")
def test_capabilities_and_the_fault_switch_choose_the_files(working_node: Node) -> None:
    def present(capabilities: str) -> list[str]:
        look = "ls /dev/nvidia0 /usr/bin/nvidia-smi /usr/lib/*/lib[cn][uv]*.so.1 | sed 's,.*/,,'"
        env = {**ALL, "NVIDIA_DRIVER_CAPABILITIES": capabilities}
        return working_node.pod("sh", "-c", look, handler="nvidia", env=env).stdout.split()

    assert present("compute") == ["nvidia0", "libcuda.so.1"]
    assert present("utility") == ["nvidia0", "nvidia-smi", "libnvidia-ml.so.1"]
    working_node.toolkit_fault("devices-only")
    assert present("all") == ["nvidia0"]
