"""The trial start before a restart: what it refuses, what it tells apart, and that it touches nothing."""

import json
import subprocess

import pytest

from gpunode import payload
from gpunode.errors import RefusalError
from tests.support.extended import extended
from tests.support.faults import RESTART, Trial
from tests.support.hosts import K3S_FOLDER, V2, V3
from tests.support.nodes import eventually

pytestmark = pytest.mark.lab

CONFIG = "/etc/containerd/config.toml"
SPEC = "/etc/containerd/base.json"
MICROK8S = "/var/snap/microk8s/current/args/containerd-template.toml"
SET_SPEC = f"sed -i '0,/^ *runtime_type/s||base_runtime_spec = \"{SPEC}\"\\n&|'"
SPEC_TABLE = (
    f'[{{}}.containerd.runtimes.mine]\nruntime_type = "io.containerd.runc.v2"\nbase_runtime_spec = "{SPEC}"\n'
)


@pytest.fixture
def trial_on(boot):
    return lambda scenario, **options: Trial(boot(scenario, **options).node)


def recorded(session):
    """The requests that it makes from now on."""
    requests, ask = [], session.reader.channel
    session.reader.channel = lambda request: requests.append(request) or ask(request)
    return requests


def withheld(plan):
    return " ".join(one.withheld or "" for each in (plan, *plan.guests.values()) for one in each.findings)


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
    assert "failed to parse base OCI spec file" in withheld(session.plan())

    trial.sh(f"cp /root/good {SPEC}")
    assert f"no rollback undoes: {SPEC}." in withheld(trial.session().plan())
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
            f"{K3S_FOLDER}/config-v3.toml.tmpl",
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


@pytest.mark.parametrize("scenario", ["containerd-1.7", extended("containerd-1.6"), extended("containerd-2")])
def test_a_waiting_change_is_named_by_its_key_and_a_touch_is_none(trial_on, scenario):
    trial = trial_on(scenario)
    trial.sh(f"""
        cp -a /etc/containerd /etc/containerd.new
        sed -i '1i root = "/srv/secret-value"' /etc/containerd.new/config.toml
        systemctl restart containerd
        echo '# a comment' >>{CONFIG}; chmod 600 {CONFIG}; touch /usr/bin/containerd
    """)
    assert trial.session().plan().restarts["containerd.service"].loads == ()

    trial.sh("mv /etc/containerd /etc/containerd.old; mv /etc/containerd.new /etc/containerd")
    plan = trial.session().plan()
    assert not plan.restarts and "no rollback undoes: the setting root. " in withheld(plan)
    assert "With its new root, containerd loses track of its containers: default/pod-" in withheld(plan)
    assert CONFIG in trial.session(allow="disrupt").plan().restarts["containerd.service"].loads

    trial.sh(f"""
        sed -i '1c disabled_plugins = ["io.containerd.snapshotter.v1.native"]\\noom_score = 5' {CONFIG}
        sed -i 's/pause:1/secret-value/; s/Cgroup = true/Cgroup = false/' $(grep -rl pause:1 /etc/containerd)
    """)
    words = withheld(trial.session().plan())
    assert all(
        key in words for key in ("disabled_plugins", "runc.options.SystemdCgroup", "sandbox", "oom_score")
    )
    assert "secret-value" not in words


@pytest.mark.extended
def test_a_root_that_now_leads_elsewhere_and_a_port_that_is_taken(trial_on):
    trial = trial_on("containerd-1.6")
    trial.sh(f"""
        ln -s /var/lib/containerd /srv/root; sed -i '1i root = "/srv/root"' {CONFIG}
        systemctl restart containerd; mkdir /srv/empty; ln -sfn /srv/empty /srv/root
    """)
    assert "the setting root." in withheld(trial.session().plan())
    trial.sh(f"printf '[metrics]\\naddress = \"127.0.0.1:22\"\\n' >>{CONFIG}")
    assert "port 22: Address already in use" in withheld(trial.session(allow="disrupt").plan())


@pytest.mark.extended
def test_dockers_waiting_keys_are_named_and_a_touch_is_none(boot):
    bench, path = boot("docker"), "/etc/docker/daemon.json"
    values = json.loads(bench.sh(f"cat {path} || echo {{}}"))
    values |= {"registry-mirrors": ["https://a.invalid"], "insecure-registries": ["b.invalid:5000"]}
    bench.write(path, json.dumps(values))
    bench.sh(f"systemctl restart docker; sleep 0.1; touch {path}")
    assert bench.gpunode("plan")[1]["restarts"][0]["also_loads"] == []
    bench.write(path, json.dumps(values | {"registry-mirrors": ["https://c.invalid"], "labels": ["a=b"]}))
    assert f"undoes: registry-mirrors, labels in {path}." in str(bench.gpunode("plan")[1]["findings"])


@pytest.mark.extended
def test_docker_is_not_restarted_onto_another_data_root_or_without_a_file_that_it_opens(boot):
    bench, path, profile = boot("docker"), "/etc/docker/daemon.json", "/etc/docker/seccomp.json"
    values = {"live-restore": True, "data-root": "/srv/docker", "seccomp-profile": profile}
    bench.write(path, json.dumps(json.loads(bench.sh(f"cat {path}")) | values))
    bench.write(profile, '{"defaultAction": "SCMP_ACT_ALLOW"}')
    bench.sh("ln -s /var/lib/docker /srv/docker; sleep 0.1; systemctl restart docker; sleep 0.1")
    bench.sh("install /bin/true /usr/bin/nvidia-container-runtime-hook")
    assert [one["how"] for one in bench.gpunode("plan")[1]["restarts"]] == ["restart"]
    bench.sh("mkdir /srv/new; ln -sfn /srv/new /srv/docker")
    assert "no rollback undoes: the setting data-root" in str(bench.gpunode("plan")[1]["findings"])
    bench.sh(f"rm {profile}")
    assert f"would not start without {profile}" in str(bench.gpunode("plan", allow="disrupt")[1]["findings"])


@pytest.mark.extended
def test_a_setting_that_was_taken_out_waits_and_a_name_that_the_copy_cannot_resolve_blocks_nothing(trial_on):
    trial = trial_on("containerd-2")
    original = trial.sh(f"cat {CONFIG}") + "\n"
    trial.write("/etc/containerd/certs.d/a.invalid/hosts.toml", "")
    registry = '[plugins."io.containerd.cri.v1.images".registry]\nconfig_path = "/etc/containerd/certs.d"\n'
    trial.write(CONFIG, f'{original}{registry}[grpc]\ngid = 44\n[metrics]\naddress = "127.0.0.1:1338"\n')
    trial.sh("systemctl restart containerd; sleep 0.1")
    trial.write(CONFIG, original)
    words = withheld(trial.session().plan())
    assert all(key in words for key in ("metrics.address", "grpc.gid", "registry.config_path"))
    trial.write(CONFIG, f'{original}[metrics]\naddress = "gpu01.invalid:1338"\n')
    plan = trial.session(allow="disrupt").plan()
    assert plan.restarts and "was not rehearsed" in str(plan.notices)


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


@pytest.mark.extended
def test_the_files_that_the_unit_names_are_needed_and_their_changes_wait(trial_on):
    trial = trial_on("containerd-1.6")
    steps = f"ExecStartPre=/usr/local/bin/pre\nExecStartPre=-/gone\nExecStartPre=/bin/cp /etc/source {CONFIG}"
    trial.write(
        "/etc/systemd/system/containerd.service.d/a.conf", f"[Service]\nEnvironmentFile=/etc/a.env\n{steps}\n"
    )
    trial.sh(f"""
        touch /etc/a.env; cp {CONFIG} /etc/source; cp /bin/true /usr/local/bin/pre
        systemctl daemon-reload; sleep 0.1; systemctl restart containerd; sleep 0.1
    """)
    assert trial.session().plan().restarts
    trial.sh("""sed -i '1i root = "/srv/other"' /etc/source""")
    assert "no rollback undoes: /etc/source." in withheld(trial.session().plan())
    trial.sh("rm /etc/a.env /usr/local/bin/pre")
    words = withheld(trial.session(allow="disrupt").plan())
    assert "would not start without /etc/a.env and /usr/local/bin/pre." in words


@pytest.mark.extended
def test_a_deleted_file_of_variables_waits_and_an_editors_scratch_file_does_not(trial_on):
    trial = trial_on("k3s")
    trial.sh("touch /etc/default/.grub.swp; sleep 0.6; rm /etc/default/.grub.swp")
    trial.sh("touch /etc/new; chmod 755 /etc/systemd")
    assert trial.session().plan().restarts
    trial.sh("echo NO_PROXY=x >/etc/default/k3s; systemctl restart k3s; sleep 0.6; rm /etc/default/k3s")
    assert "perhaps /etc/default/k3s" in withheld(trial.session(default_runtime=True).plan())


@pytest.mark.extended
def test_crios_waiting_keys_are_named_and_its_restart_is_said_to_be_unrehearsed(boot):
    bench, path = boot("crio"), "/etc/crio/crio.conf.d/50-mine.conf"
    bench.write(path, '[crio.runtime]\ncgroup_manager = "cgroupfs"\n')
    assert f"undoes: crio.runtime.cgroup_manager in {path}." in str(bench.gpunode("plan")[1]["findings"])
    assert "crio was not rehearsed" in str(bench.gpunode("plan", allow="disrupt")[1]["notices"])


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
    rehearsal = plan.node.snapshot.rehearsals["containerd.service"]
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
    assert "base.json: no such file" in withheld(trial.session(allow="disrupt").plan())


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
    assert bench.gpunode("plan", allow="disrupt")[1]["notices"] == []
    assert report["restarts"]


@pytest.mark.extended
def test_where_only_times_can_tell_a_swapped_folder_and_a_deleted_file_wait(trial_on):
    trial, folder = trial_on("k3s"), "/etc/rancher/k3s"
    trial.write(f"{folder}/registries.yaml", "mirrors: {}\n")
    trial.write(f"{folder}/config.yaml", "debug: false\n")
    trial.sh("cp -a /etc/rancher /etc/rancher.new; sleep 0.6; systemctl restart k3s")
    assert trial.session(default_runtime=True).plan().restarts["k3s.service"].loads == ()
    trial.sh(f"sleep 0.6; rm {folder}/registries.yaml")
    words = withheld(trial.session(default_runtime=True).plan())
    assert "a file that was deleted" in words and f"{folder}/registries.yaml" in words
    trial.sh("mv /etc/rancher /etc/rancher.old; mv /etc/rancher.new /etc/rancher")
    assert f"no rollback undoes: {folder}/config.yaml" in withheld(trial.session(default_runtime=True).plan())


@pytest.mark.extended
def test_a_deleted_folder_of_unit_drop_ins_shows_in_the_running_process(trial_on):
    trial, folder = trial_on("containerd-1.6"), "/etc/systemd/system/containerd.service.d"
    command = "ExecStart=\nExecStart=/usr/bin/containerd --log-level warn"
    trial.write(f"{folder}/proxy.conf", f"[Service]\nEnvironment=NO_PROXY=secret-value\n{command}\n")
    trial.sh("systemctl daemon-reload; systemctl restart containerd; touch /etc/systemd/system/unrelated")
    assert trial.session().plan().restarts
    trial.sh(f"rm -r {folder}; systemctl daemon-reload")
    assert "no rollback undoes: the settings ExecStart, NO_PROXY. To" in withheld(trial.session().plan())


@pytest.mark.extended
def test_the_chmod_of_microk8s_hides_no_earlier_edit(trial_on):
    trial, folder = trial_on("microk8s"), "/var/snap/microk8s/current/args"
    trial.sh(f"chmod -R o-rwx {folder}")
    assert trial.session().plan().restarts
    trial.sh(f"echo NO_PROXY=x >>{folder}/containerd-env; chmod -R o-rwx {folder}")
    assert f"no rollback undoes: {folder}/containerd-env." in withheld(trial.session().plan())


@pytest.mark.extended
def test_a_kubelet_that_a_failed_rollback_left_stopped_is_started_by_the_next_run(trial_on):
    trial = trial_on("containerd-1.6")
    unit = (
        "[Unit]\nRequires=containerd.service\nAfter=containerd.service\n[Service]\nExecStart=/bin/sleep 600\n"
    )
    trial.write("/etc/systemd/system/kubelet.service", unit)
    trial.sh("systemctl start kubelet")
    report = trial.apply({RESTART: "mv /usr/bin/containerd /usr/bin/gone"})
    assert report.outcome == "unfinished" and "kubelet.service requires it and has stopped" in report.message
    trial.sh("mv /usr/bin/gone /usr/bin/containerd; systemctl restart containerd")
    assert not trial.host.service("kubelet").is_running
    assert "This starts kubelet.service again" in str(trial.session().plan().notices)
    assert trial.apply().status == "changed" and trial.host.service("kubelet").is_running
