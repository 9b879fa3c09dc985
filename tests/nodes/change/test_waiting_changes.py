"""What a restart would load besides the plan's own changes."""

import json

import pytest

from tests.support.extended import extended
from tests.support.rehearsals import CONFIG, blocked_reason, trial_on

__all__ = ["trial_on"]

pytestmark = pytest.mark.lab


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
    assert not plan.restarts and "cannot undo: the setting root. " in blocked_reason(plan)
    assert "With its new root, containerd loses track of its containers: default/pod-" in blocked_reason(plan)
    assert CONFIG in trial.session(allow="disrupt").plan().restarts["containerd.service"].loads

    trial.sh(f"""
        sed -i '1c disabled_plugins = ["io.containerd.snapshotter.v1.native"]\\noom_score = 5' {CONFIG}
        sed -i 's/pause:1/secret-value/; s/Cgroup = true/Cgroup = false/' $(grep -rl pause:1 /etc/containerd)
    """)
    words = blocked_reason(trial.session().plan())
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
    assert "the setting root." in blocked_reason(trial.session().plan())
    trial.sh(f"printf '[metrics]\\naddress = \"127.0.0.1:22\"\\n' >>{CONFIG}")
    assert "port 22: Address already in use" in blocked_reason(trial.session(allow="disrupt").plan())


@pytest.mark.extended
def test_dockers_waiting_keys_are_named_and_a_touch_is_none(boot):
    bench, path = boot("docker"), "/etc/docker/daemon.json"
    values = json.loads(bench.sh(f"cat {path} || echo {{}}"))
    values |= {"registry-mirrors": ["https://a.invalid"], "insecure-registries": ["b.invalid:5000"]}
    bench.write(path, json.dumps(values))
    bench.sh(f"systemctl restart docker; sleep 0.1; touch {path}")
    assert bench.gpunode("plan")[1]["restarts"][0]["also_loads"] == []
    bench.write(path, json.dumps(values | {"registry-mirrors": ["https://c.invalid"], "labels": ["a=b"]}))
    assert f"undo: registry-mirrors, labels in {path}." in str(bench.gpunode("plan")[1]["findings"])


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
    assert "cannot undo: the setting data-root" in str(bench.gpunode("plan")[1]["findings"])
    bench.sh(f"rm {profile}")
    assert f"would not start without {profile}" in str(bench.gpunode("plan", allow="disrupt")[1]["findings"])


@pytest.mark.extended
def test_a_setting_that_was_taken_out_waits_and_a_name_that_the_copy_cannot_resolve_blocks_nothing(trial_on):
    trial = trial_on("containerd-2")
    original = trial.sh(f"cat {CONFIG}") + "\n"
    registry = '[plugins."io.containerd.cri.v1.images".registry]\nconfig_path = "/etc/containerd/certs.d"\n'
    seen = f'{registry}[grpc]\ngid = 44\n[metrics]\naddress = "127.0.0.1:1338"\n[cgroup]\npath = "/own"\n'
    trial.write(CONFIG, f'temp = "/srv/temp"\n{original}')
    trial.sh("systemctl restart containerd; sleep 0.1")
    trial.write(CONFIG, original)
    assert "does not report, the restart drops" in str(trial.session().plan().notices)
    trial.write("/etc/containerd/certs.d/a.invalid/hosts.toml", "")
    trial.write(CONFIG, f"oom_score = 7\n{original}{seen}")
    trial.sh("mkdir /sys/fs/cgroup/own; systemctl restart containerd; sleep 0.1")
    trial.write(CONFIG, original)
    words = blocked_reason(trial.session().plan())
    assert all(
        key in words
        for key in ("metrics.address", "grpc.gid", "registry.config_path", "oom_score", "cgroup.path")
    )
    trial.write(CONFIG, f'{original}[metrics]\naddress = "gpu01.invalid:1338"\n')
    plan = trial.session(allow="disrupt").plan()
    assert plan.restarts and "was not rehearsed" in str(plan.notices)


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
    assert "cannot undo: /etc/source." in blocked_reason(trial.session().plan())
    trial.sh("rm /etc/a.env /usr/local/bin/pre")
    words = blocked_reason(trial.session(allow="disrupt").plan())
    assert "would not start without /etc/a.env and /usr/local/bin/pre." in words


@pytest.mark.extended
def test_a_deleted_file_of_variables_waits_and_an_editors_scratch_file_does_not(trial_on):
    trial = trial_on("k3s")
    trial.sh("touch /etc/default/.grub.swp; sleep 0.6; rm /etc/default/.grub.swp")
    trial.sh("touch /etc/new; chmod 755 /etc/systemd")
    assert trial.session().plan().restarts
    trial.sh("echo NO_PROXY=x >/etc/default/k3s; systemctl restart k3s; sleep 0.6; rm /etc/default/k3s")
    assert "perhaps /etc/default/k3s" in blocked_reason(trial.session(default_runtime=True).plan())


@pytest.mark.extended
def test_crios_waiting_keys_are_named(boot):
    bench, path = boot("crio"), "/etc/crio/crio.conf.d/50-mine.conf"
    bench.write(path, '[crio.runtime]\ncgroup_manager = "cgroupfs"\n')
    assert f"undo: crio.runtime.cgroup_manager in {path}." in str(bench.gpunode("plan")[1]["findings"])


@pytest.mark.extended
def test_where_only_times_can_tell_a_swapped_directory_and_a_deleted_file_wait(trial_on):
    trial, directory = trial_on("k3s"), "/etc/rancher/k3s"
    trial.write(f"{directory}/registries.yaml", "mirrors: {}\n")
    trial.write(f"{directory}/config.yaml", "debug: false\n")
    trial.sh("cp -a /etc/rancher /etc/rancher.new; sleep 0.6; systemctl restart k3s")
    assert trial.session(default_runtime=True).plan().restarts["k3s.service"].loads == ()
    trial.sh(f"sleep 0.6; rm {directory}/registries.yaml")
    words = blocked_reason(trial.session(default_runtime=True).plan())
    assert "a file that was deleted" in words and f"{directory}/registries.yaml" in words
    trial.sh("mv /etc/rancher /etc/rancher.old; mv /etc/rancher.new /etc/rancher")
    assert f"cannot undo: {directory}/config.yaml" in blocked_reason(
        trial.session(default_runtime=True).plan()
    )


@pytest.mark.extended
def test_a_deleted_directory_of_unit_drop_ins_shows_in_the_running_process(trial_on):
    trial, directory = trial_on("containerd-1.6"), "/etc/systemd/system/containerd.service.d"
    command = "ExecStart=\nExecStart=/usr/bin/containerd --log-level warn"
    trial.write(f"{directory}/proxy.conf", f"[Service]\nEnvironment=NO_PROXY=secret-value\n{command}\n")
    trial.sh("systemctl daemon-reload; systemctl restart containerd; touch /etc/systemd/system/unrelated")
    assert trial.session().plan().restarts
    trial.sh(f"rm -r {directory}; systemctl daemon-reload")
    assert "cannot undo: the settings ExecStart, NO_PROXY. gpunode" in blocked_reason(trial.session().plan())


@pytest.mark.extended
def test_the_chmod_of_microk8s_hides_no_earlier_edit(trial_on):
    trial, directory = trial_on("microk8s"), "/var/snap/microk8s/current/args"
    trial.sh(f"chmod -R o-rwx {directory}")
    assert trial.session().plan().restarts
    trial.sh(f"echo NO_PROXY=x >>{directory}/containerd-env; chmod -R o-rwx {directory}")
    assert f"cannot undo: {directory}/containerd-env." in blocked_reason(trial.session().plan())


@pytest.mark.extended
def test_a_file_that_someone_puts_back_waits_though_gpunode_has_seen_its_bytes(boot):
    bench, path = boot("docker"), "/etc/docker/daemon.json"
    usual = json.loads(bench.sh(f"cat {path}"))
    old = usual | {"insecure-registries": ["old.invalid:5000"], "features": {"containerd-snapshotter": True}}
    bench.write(path, json.dumps(old))
    bench.sh(f"systemctl restart docker; cp -p {path} /root/saved")
    bench.repair()
    assert bench.sh("docker ps -aq; docker images -q 'gpunode-*'") == ""
    bench.write(path, json.dumps(usual))
    bench.sh(f"systemctl restart docker; sleep 0.1; cp -p /root/saved {path}")
    assert f"cannot undo: insecure-registries in {path}" in str(bench.gpunode("plan")[1]["findings"])
    bench.sh("install /bin/true /usr/bin/nvidia-container-runtime-hook")
    said = str(bench.gpunode("plan", allow="disrupt")[1]["disruptions"])
    assert "With its new containerd-snapshotter, Docker loses track of its containers" in said
