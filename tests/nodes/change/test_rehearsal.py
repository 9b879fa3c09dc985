"""The trial start before a restart: what it refuses, and that it touches nothing."""

import json
import subprocess

import pytest

from gpunode.errors import RefusalError
from gpunode.transport import payload
from tests.support.extended import extended
from tests.support.faults import RESTART
from tests.support.hosts import K3S_DIRECTORY, V2, V3
from tests.support.nodes import eventually
from tests.support.rehearsals import CONFIG, blocked_reason, trial_on

__all__ = ["trial_on"]

pytestmark = pytest.mark.lab

SPEC = "/etc/containerd/base.json"
MICROK8S = "/var/snap/microk8s/current/args/containerd-template.toml"
SET_SPEC = f"sed -i '0,/^ *runtime_type/s||base_runtime_spec = \"{SPEC}\"\\n&|'"
SPEC_TABLE = (
    f'[{{}}.containerd.runtimes.mine]\nruntime_type = "io.containerd.runc.v2"\nbase_runtime_spec = "{SPEC}"\n'
)


def recorded(session):
    """The requests that it makes from now on."""
    requests, ask = [], session.reader.transport.request
    session.reader.transport.request = lambda request: requests.append(request) or ask(request)
    return requests


@pytest.mark.extended
def test_a_spoilt_file_that_the_configuration_names_stops_a_plan_an_apply_and_a_revert(trial_on):
    trial = trial_on("containerd-1.6")
    trial.sh(
        f"ctr oci spec >/root/good; cp /root/good {SPEC}; {SET_SPEC} {CONFIG}; systemctl restart containerd"
    )
    session = trial.session(allow="disrupt")
    planned = session.plan()
    assert list(planned.restarts) == ["containerd.service"] and not planned.disruptions

    trial.write(SPEC, "{")
    before = trial.files(), trial.engine_pids()
    report = session.apply(planned)
    assert report.outcome == "refused" and "failed to parse base OCI spec file" in report.message
    assert (trial.files(), trial.engine_pids()) == before and not trial.has_open_run()
    assert "failed to parse base OCI spec file" in blocked_reason(session.plan())

    trial.sh(f"cp /root/good {SPEC}")
    assert f"cannot undo: {SPEC}." in blocked_reason(trial.session().plan())
    requests = recorded(session)
    assert session.apply(session.renew(session.plan())).status == "changed"
    assert ["rehearse" in one for one in requests] == [False, True, True, False]
    assert session.plan().is_empty and len(requests) == 5  # A converged plan is one command.
    trial.sh(f"rm {SPEC}")
    with pytest.raises(RefusalError, match=r"base\.json: no such file"):
        session.plan_revert()
    assert trial.node.pod("true").returncode == 0


@pytest.mark.extended
@pytest.mark.parametrize(
    ("scenario", "unit", "path", "text"),
    [
        (
            "k3s",
            "k3s",
            f"{K3S_DIRECTORY}/config-v3.toml.tmpl",
            '{{ template "base" . }}\n' + SPEC_TABLE.format(V3),
        ),
        (
            "rke2",
            "rke2-server",
            "/var/lib/rancher/rke2/agent/etc/containerd/config-v3.toml.tmpl",
            '{{ template "base" . }}\n' + SPEC_TABLE.format(V3),
        ),
        ("k0s", "k0sworker", "/etc/k0s/containerd.d/mine.toml", "version = 3\n" + SPEC_TABLE.format(V3)),
        (
            "k0s-old",
            "k0scontroller",
            "/etc/k0s/containerd.d/mine.toml",
            "version = 2\n" + SPEC_TABLE.format(V2),
        ),
        ("microk8s", "snap.microk8s.daemon-containerd", MICROK8S, SPEC_TABLE.format(V2)),
    ],
    ids=["k3s", "rke2", "k0s", "k0s-old", "microk8s"],
)
def test_the_containerd_of_a_distribution_is_rehearsed_too(boot, scenario, unit, path, text):
    bench = boot(scenario)
    bench.write(SPEC, "{}")
    bench.write(path, bench.sh(f"cat {path} || true") + "\n" + text)
    bench.sh(f"systemctl restart {unit}")
    assert eventually(lambda: bench.node.pod("true").returncode == 0)
    report = bench.gpunode("plan", default_runtime=True)[1]
    assert "not rehearsed" not in str(report["notices"])
    assert report["restarts"], report["findings"]
    bench.write(SPEC, "{")
    report = bench.gpunode("plan", default_runtime=True, allow="disrupt")[1]
    assert not report["restarts"] and "failed to parse base OCI spec file" in str(report["findings"])


@pytest.mark.extended
def test_the_containerd_of_a_kind_node_is_rehearsed_too(boot):
    bench = boot("kind")
    bench.sh(f"docker exec kind-worker sh -c 'echo \"# a comment\" >>{CONFIG}'")
    assert "containerd.service" in str(bench.gpunode("plan")[1]["restarts"])
    bench.sh(f"docker exec kind-worker {SET_SPEC} {CONFIG}")
    assert "base.json: no such file" in str(bench.gpunode("plan", allow="disrupt")[1]["findings"])


@pytest.mark.extended
def test_a_test_containers_error_shows_no_value_of_the_base_spec(boot):
    bench = boot("containerd-1.6")
    mount = {
        "destination": "/x",
        "type": "nosuchfs",
        "source": "x",
        "options": ["user=zqUser1", "pw=zqSecret2"],
    }
    spec = json.loads(bench.sh("ctr oci spec"))
    bench.write(SPEC, json.dumps(spec | {"mounts": [*spec["mounts"], mount]}))
    bench.sh(f"{SET_SPEC} {CONFIG}; systemctl restart containerd")
    bench.node.pod("true")
    shown = str([bench.gpunode("apply", "-y"), bench.gpunode("verify")])
    assert "error mounting" in shown and "zqUser1" not in shown and "zqSecret2" not in shown


# Everything that a containerd can be told to write to, connect to or join. All of it is real on the node.
REACHING = """
oom_score = 7
temp = "/srv/temp"
[ttrpc]
address = "/srv/spy.sock"
[debug]
address = "/run/spy/debug.sock"
[metrics]
address = "127.0.0.1:1338"
[cgroup]
path = "/spy"
[proxy_plugins.remote]
type = "snapshot"
address = "/run/spy/proxy.sock"
[plugins."io.containerd.snapshotter.v1.native"]
root_path = "/srv/snapshots"
[plugins."io.containerd.snapshotter.v1.devmapper"]
root_path = "/srv/devmapper"
pool_name = "pool"
base_image_size = "1GB"
[plugins."io.containerd.nri.v1.nri"]
disable = false
socket_path = "/run/spy/nri.sock"
plugin_path = "/srv/nri"
"""
SPY = """
import select, socket
spies = []
for path in ("/srv/spy.sock", "/run/spy/debug.sock", "/run/spy/proxy.sock", "/run/spy/nri.sock"):
    spies.append(socket.socket(socket.AF_UNIX))
    spies[-1].bind(path)
    spies[-1].listen()
spies.append(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
spies[-1].bind("/run/spy/notify.sock")
select.select(spies, [], [])
"""
TRACES = """
find /etc /opt /srv /tmp /run/spy /run/containerd /var/lib/containerd -printf '%p %i %C@\\n'
cat /proc/1/mountinfo /proc/modules /sys/fs/cgroup/spy/cgroup.procs 2>&1 || true
cat /proc/sys/net/ipv4/ip_nonlocal_bind /proc/net/route
grep usage_usec /sys/fs/cgroup/spy/cpu.stat; pidof containerd; systemctl is-active spy
"""


@pytest.mark.parametrize("scenario", ["containerd-2", extended("containerd-1.7")])
def test_the_copy_touches_nothing_that_the_configuration_names(trial_on, scenario):
    trial = trial_on(scenario)
    trial.write("/srv/nri/00-plugin", "#!/bin/sh\ntouch /srv/ran\n")
    trial.write("/srv/snapshots/snapshots/1/data", "an image's layer")
    trial.write("/root/spy.py", SPY)
    trial.write(
        "/etc/systemd/system/containerd.service.d/spy.conf",
        "[Service]\nEnvironment=NOTIFY_SOCKET=/run/spy/notify.sock\n",
    )
    top, _, tables = REACHING.partition("[")
    trial.write(CONFIG, top + trial.sh(f"cat {CONFIG}") + "\n[" + tables)
    trial.sh("""
        sed -i 's|/var/lib/containerd/opt|/opt/new|' /etc/containerd/config.toml
        cri=$(grep -rl pause:1 /etc/containerd)
        sed -i '/runtime_type/a cni_conf_dir = "/etc/new-cni"\\nsnapshotter = "remote"' $cri
        chmod +x /srv/nri/00-plugin; mkdir /run/spy /sys/fs/cgroup/spy
        systemctl daemon-reload; systemd-run --unit spy /usr/bin/python3 /root/spy.py
        until [ -e /run/spy/notify.sock ]; do sleep 0.05; done
    """)
    before = trial.sh(TRACES)
    plan = trial.session(allow="disrupt").plan()
    rehearsal = plan.host.snapshot.rehearsals["containerd.service"]
    assert (rehearsal.error, rehearsal.failure) == (None, "") and "proxy_plugins.remote" in rehearsal.settings
    assert trial.sh(TRACES) == before
    assert trial.node.pod("true").returncode == 0


def test_the_copy_dies_with_a_killed_run(trial_on):
    trial = trial_on("containerd-1.6")
    session = trial.session()
    requests = recorded(session)
    session.plan()
    # The same plan again, on a pipe that nobody writes to: the copy hangs as it starts.
    trial.sh(f"mkfifo {SPEC}; {SET_SPEC} {CONFIG}")
    request = requests[-1]
    request["rehearse"]["files"] = []
    command = trial.node.command("sh", "-c", "echo $$ >/run/pid; " + payload.command())

    def daemons():
        return trial.sh("pgrep -cxf /usr/bin/containerd")

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as run:
        run.stdin.write(payload.stdin(request))
        run.stdin.close()
        assert eventually(lambda: daemons() == "2")
        trial.sh("kill -KILL $(cat /run/pid)")
    assert eventually(lambda: daemons() == "1")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("scenario", "table"),
    [("containerd-1.7", f"{V2}.containerd"), ("containerd-2", 'plugins."io.containerd.cri.v1.images"')],
)
def test_storage_that_a_copy_cannot_have_is_left_out_and_the_rest_still_tried(trial_on, scenario, table):
    trial = trial_on(scenario)
    path = trial.sh("grep -rl pause:1 /etc/containerd")
    trial.write(path, trial.sh(f"cat {path}") + f'\n[{table}]\nsnapshotter = "btrfs"\n')
    plan = trial.session(allow="disrupt").plan()
    assert plan.notices == ["containerd was rehearsed without its btrfs storage."]
    assert plan.restarts["containerd.service"].loads == (path,)
    trial.sh(f"{SET_SPEC} {path}")
    assert "base.json: no such file" in blocked_reason(trial.session(allow="disrupt").plan())


@pytest.mark.extended
def test_a_host_that_cannot_isolate_a_copy_says_so_and_is_still_repaired(trial_on):
    trial = trial_on("containerd-1.6")
    trial.sh("grep -v overlay /proc/filesystems >/run/fewer; mount --bind /run/fewer /proc/filesystems")
    assert "not rehearsed: the kernel has no overlay file system" in str(trial.session().plan().notices)
    assert trial.apply().status == "changed" and trial.lists_gpus()


@pytest.mark.extended
@pytest.mark.conda
def test_a_rehearsal_runs_on_python_3_6(boot):
    bench = boot("containerd-1.7", python36=True)
    bench.sh(f"echo '# a comment' >>{CONFIG}")
    report = bench.gpunode("plan")[1]
    assert "reports is different" in "".join(report["notices"])
    assert report["restarts"]


@pytest.mark.extended
def test_a_kubelet_that_a_failed_rollback_left_stopped_is_started_by_the_next_run(trial_on):
    trial = trial_on("containerd-1.6")
    unit = (
        "[Unit]\nRequires=containerd.service\nAfter=containerd.service\n[Service]\nExecStart=/bin/sleep 600\n"
    )
    trial.write("/etc/systemd/system/kubelet.service", unit)
    trial.sh("systemctl start kubelet")
    report = trial.apply({RESTART: "mv /usr/bin/containerd /usr/bin/gone"})
    assert (
        report.outcome == "unfinished"
        and "kubelet.service requires containerd.service and has stopped" in report.message
    )
    trial.sh("mv /usr/bin/gone /usr/bin/containerd; systemctl restart containerd")
    assert not trial.host.service("kubelet").is_running
    assert "This starts kubelet.service again" in str(trial.session().plan().notices)
    assert trial.apply().status == "changed" and trial.host.service("kubelet").is_running
