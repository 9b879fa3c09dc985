"""A command through the pod runs once and gives all its output, whatever happens to the stream."""

import hashlib
import os

import pytest
from pyinfra.api import Config, Inventory, State, StringCommand

from gpunode.errors import HostError
from gpunode.kube.errors import UnavailableError
from gpunode.kube.shared import api_of
from gpunode.transport.kubernetes.stream import Stream
from tests.support.kube.through_pods import gpunode, sh, shells, target
from tests.support.nodes import run

pytestmark = [pytest.mark.lab, pytest.mark.conda, pytest.mark.extended]

NOISE = bytes(range(256)) * 4000


@pytest.fixture
def shell(node):
    api_of.cache_clear()  # The cluster may have been made anew, under the same kubeconfig.
    inventory = Inventory(([(target(node), {"gpu_kubeconfig": str(node.kubeconfig)})], {}))
    State(inventory, Config())
    (host,) = inventory
    host.connect(raise_exceptions=True)
    sh(node, "rm -f /run/times")
    yield lambda command, stdin=b"": host.connector.shell.run(StringCommand(command), {}, [stdin])
    host.disconnect()


def cut(monkeypatch, method, call, before=lambda stream, *arguments: None):
    """Has the stream break in place of that call of the method."""
    real, calls = getattr(Stream, method), []

    def breaking(stream, *arguments):
        calls.append(arguments)
        if len(calls) != call:
            return real(stream, *arguments)
        before(stream, *arguments)
        raise UnavailableError("cut")

    monkeypatch.setattr(Stream, method, breaking)
    return calls


WRITE = Stream.write
CUTS = {
    "before ready": ("line", 1),
    "before the script": ("write", 1),
    "in the input": ("write", 2, lambda stream, data: WRITE(stream, data[:-1])),
    "after the input": ("write", 2, WRITE),
    "before the answer": ("line", 2),
    "in the answer": ("read", 5),
}


@pytest.mark.parametrize("when", CUTS)
def test_a_cut_stream_neither_repeats_a_command_nor_shortens_its_output(node, shell, monkeypatch, when):
    calls = cut(monkeypatch, *CUTS[when])
    capture = shell("echo once >>/run/times; cat; echo bad >&2; exit 3", NOISE)
    assert len(calls) >= CUTS[when][1]
    assert (capture.status, capture.streams["stderr"]) == (3, b"bad\n") and capture.streams["stdout"] == NOISE
    assert sh(node, "cat /run/times") == "once"


@pytest.mark.parametrize(
    "blow",
    [
        "systemctl restart containerd",
        "systemctl restart kubelet",
        "pkill -KILL -f 'for[ ]program in'",  # The pod's container.
    ],
)
def test_a_command_outlasts_what_carries_its_stream(node, shell, blow):
    capture = shell(f"echo once >>/run/times; echo before; {blow}; sleep 2; echo after")
    assert (capture.status, capture.streams["stdout"]) == (0, b"before\nafter\n")
    assert sh(node, "cat /run/times") == "once"


def test_a_command_outlasts_the_api_server(node, shell, monkeypatch):
    def restart(*_):
        node.cluster.stop_api_server()
        node.cluster.start_api_server()

    cut(monkeypatch, "line", 2, restart)
    assert shell("sleep 12; echo late").streams["stdout"] == b"late\n"


def test_a_deleted_pod_makes_a_running_command_unknown_and_is_replaced_for_the_next(node, shell, monkeypatch):
    def delete(*_):
        node.cluster.wait_for("the command", lambda: node.exec("test", "-e", "/run/times").returncode == 0)
        node.cluster.kubectl("delete", "pods", "--all", "--force")

    cut(monkeypatch, "line", 2, delete)
    with pytest.raises(HostError, match="was deleted while the command ran, so its result is unknown"):
        shell("echo once >>/run/times; sleep 3; echo ended >>/run/times")
    assert shell("sleep 3; cat /run/times").streams["stdout"] == b"once\nended\n"
    assert len(shells(node.cluster)) == 1


def test_input_that_does_not_fit_is_refused_and_the_next_command_runs(node, shell):
    assert (
        shell("mount -o remount,size=1m $(grep -o '/var/lib/kubelet/[^ ]*/spool' /proc/mounts)").status == 0
    )
    with pytest.raises(HostError, match="was not run, because its input did not arrive in the pod's memory"):
        shell("echo once >>/run/times", NOISE * 4)
    assert shell("test -e /run/times").status == 1


def test_the_lock_holds_for_an_inventory_that_asks_for_sudo_to_root(node):
    hosts = [(target(node), {"_sudo": True, "_sudo_user": "root"})]
    script = f"""
from gevent import monkey; monkey.patch_all()
import gevent
from pyinfra.api import Config, Inventory, State
from gpunode.fleet.lock import HostLock
from gpunode.transport.live import LiveTransport
(host,) = State(Inventory(({hosts!r}, {{}})), Config()).inventory
transport = LiveTransport(host, host.data.dict())
with HostLock(transport, 5, print).held():
    gevent.sleep(2)
    print(transport.run_script("flock -n /var/lib/gpunode true").status)
print(transport.run_script("flock -n /var/lib/gpunode true; echo $?; rmdir /var/lib/gpunode").output)
"""
    done = run("python", "-c", script)
    assert done.stdout.split() == ["1", "0"], done.stderr
    assert not shells(node.cluster)


def test_a_killed_command_is_no_success(shell):
    with pytest.raises(HostError, match="killed on the Node, so its result is unknown"):
        shell("kill -KILL 0")


def test_a_command_starts_as_over_ssh(shell):
    said = shell("umask; id -u; cat /proc/self/oom_score_adj; grep SigIgn /proc/self/status; env").streams
    mask, user, score, ignored, *variables = said["stdout"].decode().splitlines()
    assert (mask, user, score, int(ignored.split()[1], 16) & 0b110) == ("0022", "0", "0", 0)
    assert not [variable for variable in variables if variable.startswith(("KUBERNETES", "NVIDIA"))]


def test_pyinfras_own_operations_work(node, tmp_path):
    (tmp_path / "up").write_bytes(os.urandom(3_000_000))
    (tmp_path / "deploy.py").write_text(f"""
from pyinfra.operations import files, server
files.put("{tmp_path}/up", "/run/it's here", _sudo=True, _sudo_password="unused")
files.get("/run/it's here", "{tmp_path}/down")
server.shell('echo "$(id -un) $SECRET" >/tmp/who', _sudo=True, _sudo_user="nobody", _env={{"SECRET": "a b"}})
""")
    done = run("pyinfra", target(node), tmp_path / "deploy.py", "-y", input="")
    assert done.returncode == 0, done.stderr
    digests = {hashlib.sha256((tmp_path / name).read_bytes()).digest() for name in ("up", "down")}
    assert len(digests) == 1 and sh(node, "cat /tmp/who") == "nobody a b"
    assert not shells(node.cluster)


def test_a_reboot_makes_a_running_command_unknown(node, shell, monkeypatch):
    cut(monkeypatch, "line", 2, lambda *_: node.reboot())
    with pytest.raises(HostError, match="restarted while the command ran, so its result is unknown"):
        shell("sleep 60")
    assert shell("echo back").streams["stdout"] == b"back\n"


def test_a_default_runtime_that_breaks_in_mid_run_does_not_lock_the_run_out(node, shell):
    runtime = "/usr/bin/nvidia-container-runtime"
    assert gpunode("apply", target(node), "-y", default_runtime=True)[0] == 0
    node.cluster.kubectl("delete", "pods", "--all", "--force")  # The next one starts under nvidia.
    assert shell(f"mv {runtime} /root").status == 0
    assert shell(f"mv /root/nvidia-container-runtime {runtime}").status == 0
    assert len(shells(node.cluster)) == 1
