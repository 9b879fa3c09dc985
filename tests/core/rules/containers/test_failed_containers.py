"""Which recent failures count, what a handler may lack, and whose symptom a finding is."""

import pytest

from gpunode.onhost.containers.attempts import Attempt
from tests.support.containers import WITH_NVIDIA, container, findings, not_checked, with_handler
from tests.support.hosts import K3S_DIRECTORY, RUNTIME, V2, V3
from tests.support.software import operator
from tests.support.software.docker import WITH_NVIDIA as DOCKER_WITH_NVIDIA
from tests.support.software.docker import docker
from tests.support.working import OPERATORS, on_k3s

FAILING, DEFAULT = "gpu-containers-failing", "nvidia-not-default-runtime"
PART, LATE = "runtime-part-missing", "docker-started-before-hook"
SOCKET, DOCKER = "/run/containerd/containerd.sock", "docker:/docker.service"
NO_SMI = 'exec: "nvidia-smi": executable file not found in $PATH'
UNKNOWN = "nvidia-container-cli: … error: …"
TOO_NEW = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8"
NO_DRIVER = 'could not select device driver "" with capabilities: [[gpu]]'
THEN = 4e9  # After every made-up engine's start.


def fails(host, error, engine=SOCKET, **details):
    failure = {"engine": engine, "time": THEN, "name": "ml/train/main", "error": error, "place": "the log"}
    host.state["failures"]["failures"].append({**failure, "is_about_gpus": "ran" not in details, **details})
    return host


def errors(host, **settings):
    return [finding.rule for finding in host.plan(**settings).findings if finding.severity == "error"]


def supersede(host, event):
    if event == "restart":
        host.unit_state["started"] = THEN + 1
    elif event == "success":
        host.pod("other", ["envvar"], started=THEN + 1)
    elif event:
        host.state["failures"][event] = THEN + 1


EVENTS = ("", "restart", "applied", "toolkit_changed", "driver_changed", "success", "handler_changed")
KEPT = {"asked_for_gpus": True, "handler": ""}


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize(
    ("error", "details", "rule", "ended_by"),
    [
        (UNKNOWN, {}, FAILING, EVENTS[1:6]),
        (UNKNOWN, KEPT, FAILING, EVENTS[1:5]),
        (TOO_NEW, KEPT, FAILING, ("driver_changed",)),
        ('no runtime for "nvidia-legacy" is configured', {}, FAILING, ()),
        (NO_SMI, {}, DEFAULT, ("toolkit_changed", "success", "handler_changed")),
        (NO_SMI, KEPT, DEFAULT, ()),
        (NO_SMI, {**KEPT, "has_driver_files": True}, FAILING, EVENTS[1:5]),
        (NO_SMI, {**KEPT, "handler": "nvidia"}, FAILING, EVENTS[1:5]),
    ],
)
def test_a_failure_ends_only_with_what_bears_on_it(host, error, details, rule, ended_by, event):
    supersede(fails(with_handler(host), error, **details), event)
    assert errors(host) == ([] if event in ended_by else [rule])


def test_a_failure_for_lack_of_a_handler_is_its_symptom_and_ends_with_it(host):
    fails(host.containerd().runs(runc=""), 'no runtime for "nvidia" is configured', engine="")
    (finding,) = [finding for finding in host.plan().findings if finding.severity == "error"]
    assert (finding.rule, finding.explains) == ("runtime-not-registered", (FAILING,))
    host.state["processes"].clear()
    assert errors(with_handler(host)) == []


def test_a_crash_counts_only_with_a_known_symptom(host):
    fails(with_handler(host), "… CUDA out of memory …", ran=True, **KEPT)
    assert errors(host) == []
    fails(host, "Failed to initialize NVML: Unknown Error", ran=True, **KEPT)
    assert errors(host) == [FAILING]


def test_an_error_that_only_mentions_gpus_counts_only_with_a_known_symptom(host):
    fails(with_handler(host), 'error mounting "/…/gpu" to rootfs: not a directory', is_about_gpus=False)
    assert errors(host) == []
    fails(host, "failed to stat CDI host device", is_about_gpus=False)
    assert errors(host) == [FAILING]


def test_a_pod_that_asked_for_no_gpu_is_a_warning(host):
    (finding,) = findings(fails(with_handler(host), NO_SMI, asked_for_gpus=False, handler=""), FAILING)
    assert finding.severity == "warning" and "nvidia.com/gpu" in finding.remedy and errors(host) == []


def test_the_setting_is_not_urged_on_who_has_turned_it_off(host):
    fails(with_handler(host), NO_SMI)
    assert "gpu_default_runtime=true" in host.finding(DEFAULT).blocked_reason
    refused = host.finding(DEFAULT, default_runtime=False)
    assert refused.blocked_reason is None and "gpu_default_runtime" not in refused.remedy


def test_an_unread_log_is_not_checked(host):
    with_handler(host).state["failures"]["gaps"] = ["containerd keeps no log"]
    assert not_checked(host)[FAILING] == "containerd keeps no log"
    del host.state["failures"]
    assert FAILING in not_checked(host)


@pytest.mark.parametrize("version", ["1.30.4", "1.33.5"])
def test_k3s_is_restarted_for_nvidia_cdi_only_once_a_pod_names_it(host, version):
    host.operator().k3s(version).runs(nvidia=OPERATORS["nvidia"])
    assert (errors(host), host.plan().restarts) == ([], {})
    fails(host, 'no runtime for "nvidia-cdi" is configured', engine="/run/k3s/containerd/containerd.sock")
    assert list(host.plan().restarts) == ["k3s.service"]


def with_parts(host, **named):
    handler = dict.fromkeys(("runtime_path", "snapshotter", "sandboxer", "base_runtime_spec"), "")
    parts = {
        "handlers": {"nvidia": {**handler, "runtime_type": "io.containerd.runc.v2", **named}},
        "plugins": {"snapshotter": ["overlayfs"], "sandboxer": ["podsandbox"]},
        "shim_folders": ["/opt/containerd/bin"],
    }
    host.state["handler_parts"] = dict.fromkeys([SOCKET, "/run/k3s/containerd/containerd.sock"], parts)
    return host.program("/usr/bin/containerd-shim-runc-v2")


@pytest.mark.parametrize(
    ("named", "said"),
    [
        ({"runtime_type": "io.containerd.nvidia.v2"}, "containerd-shim-nvidia-v2, is not installed"),
        ({"runtime_type": "nvidia"}, "names no shim"),
        ({"runtime_path": "/opt/shim"}, "the shim /opt/shim"),
        ({"snapshotter": "nydus"}, "the snapshotter nydus"),
        ({"sandboxer": "kuasar"}, "the sandboxer kuasar"),
    ],
)
@pytest.mark.parametrize("engine", [with_handler, on_k3s])
def test_what_the_running_handler_lacks_is_named(host, engine, named, said):
    assert said in with_parts(engine(host), **named).finding(PART).evidence


def test_a_shim_of_its_own_that_is_installed_is_no_fault(host):
    with_parts(with_handler(host), runtime_type="io.containerd.nvidia.v2", snapshotter="overlayfs")
    assert PART not in host.program("/opt/containerd/bin/containerd-shim-nvidia-v2").rules()


def test_a_shim_that_only_the_files_name_is_changed_on_request(host):
    head, _, tail = WITH_NVIDIA.rpartition("runc.v2")
    with_parts(host.containerd(f"{head}nvidia.v2{tail}").runs(runc="", nvidia=RUNTIME))
    finding = host.finding(PART)
    assert finding.evidence.startswith("After the next start") and f"gpu_fix={PART}" in finding.blocked_reason
    assert host.write_plan(fix=PART).restarts == {} and PART not in host.rules()


def test_a_k3s_templates_base_spec_must_load(host):
    table = f'[{V3}.containerd.runtimes.kata]\nbase_runtime_spec = "/etc/base.json"\n'
    with_parts(on_k3s(host)).write(
        f"{K3S_DIRECTORY}/config-v3.toml.tmpl", '{{ template "base" . }}\n' + table
    )
    assert "cannot be read" in host.finding(PART).evidence
    assert "not a JSON object" in host.write("/etc/base.json", "[]").finding(PART).evidence
    assert PART not in host.write("/etc/base.json", "{}").rules()


def test_another_handler_on_a_missing_toolkit_binary_is_a_warning(host):
    table = f'[{V2}.containerd.runtimes.gpu]\nruntime_type = "io.containerd.runc.v2"\n'
    host.containerd(f'{WITH_NVIDIA}{table}options.BinaryName = "/opt{RUNTIME}"\n').runs(nvidia=RUNTIME)
    assert with_parts(host).finding(PART).severity == "warning"


def with_late_hook(host, by, config=DOCKER_WITH_NVIDIA, **shown):
    docker(host, config, **shown).start_now()
    host.answers[DOCKER]["facts"]["late_hook"] = {"path": RUNTIME + "-hook", "by": by}
    return host


@pytest.mark.parametrize(("by", "severities"), [("install", ["error"]), ("", ["warning"]), ("upgrade", [])])
def test_a_late_hook_is_evaluated_by_how_it_came_unless_docker_has_refused(host, by, severities):
    with_late_hook(host, by, nvidia=RUNTIME)
    assert [finding.severity for finding in findings(host, LATE)] == severities
    assert errors(fails(host, NO_DRIVER, DOCKER)) == [LATE]
    assert "gpu_allow=disrupt" in host.finding(LATE).blocked_reason


def test_a_container_that_got_its_gpus_shows_that_docker_has_the_hook(host):
    container(with_late_hook(host, "", nvidia=RUNTIME), engine="docker", is_pod=False, grant="docker")
    host.state["workloads"][0].update(namespace="moby", started=THEN)
    assert findings(host, LATE) == []


def test_under_live_restore_one_restart_loads_the_runtime_and_the_hook(host):
    plan = with_late_hook(host, "install", '{"live-restore": true}', live_restore=True).plan()
    (restart,) = plan.restarts.values()
    assert (restart.how, dict(restart.handlers), plan.disruptions) == ("restart", {"nvidia": RUNTIME}, [])


def test_one_engines_fault_does_not_hide_anothers_symptom(host):
    docker(on_k3s(host), '{"default-runtime": "nope"}')
    host.answers[DOCKER] = host.live = {"error": "Connection refused"}
    down = [finding.evidence for finding in findings(host, "runtime-not-running")]
    assert len(down) == 1 and "k3s" in down[0]
    assert host.finding("docker-daemon-config-invalid").explains == ("runtime-not-running",)


def test_a_starting_operator_does_not_stand_in_for_dockers_missing_runtime(host):
    docker(host.k3s().runs(runc=""))
    operator.has_pod(host, "toolkit", age=30)
    assert [finding.evidence.split()[0] for finding in findings(host, "runtime-not-registered")] == ["Docker"]
    assert "runtime-restart-pending" in host.finding("operator-starting").explains


@pytest.mark.parametrize(("seconds_run", "state"), [(300, "broken"), (operator.DAY, "starting")])
def test_an_operators_pod_with_old_restarts_is_broken_only_if_its_last_run_was_short(
    host, seconds_run, state
):
    operator.lacks_driver(host.containerd())
    operator.has_pod(host, "driver", age=9 * operator.DAY, last_start=5, restarts=4)
    operator.traces(host)["pods"][0]["previous_start"] = operator.NOW - seconds_run
    assert operator.states(host) == {"driver": state}


@pytest.mark.parametrize(
    ("error", "counts"),
    [
        (NO_SMI, True),
        ('exec: \\"/usr/bin/nvidia-smi\\": stat /usr/bin/nvidia-smi: no such file or directory', True),
        ("executable file `nvidia-smi` not found in $PATH", True),
        ('exec: "nvidia-smi -L": executable file not found in $PATH', False),
        ('exec: \\"nvidia-smii\\": executable file not found in $PATH', False),
        ("executable file `cuda-app` not found in $PATH", False),
        ('exec: "nvidia-container-runtime": executable file not found in $PATH', True),
        ('exec: "/usr/local/nvidia/toolkit/nvidia-container-runtime.cdi": no such file', True),
    ],
)
def test_a_mistyped_command_is_no_fault_of_the_host(error, counts):
    assert Attempt(THEN, "ml/train/main", error).may_be_about_gpus == counts


@pytest.mark.parametrize(("path", "severity"), [("/dev/nvidia0", "error"), ("/dev/nvidia7", "warning")])
def test_a_gpu_that_the_host_does_not_have_is_the_workloads_slip(host, path, severity):
    fails(with_handler(host), f"lstat {path}: no such file or directory", **KEPT)
    assert host.finding(FAILING).severity == severity


@pytest.mark.parametrize(
    "error",
    [
        "could not apply required modification to OCI specification: error modifying OCI spec",
        "failed to create shim task: type with url runtimeoptions.v1.Options: not found",
        "runc create failed: error running hook #0: fork/exec /opt/gone: no such file or directory",
        'failed to get sandbox image "a.invalid/pause:2": failed to pull image',
    ],
)
def test_an_error_of_the_toolkit_or_the_engine_counts_with_no_word_of_nvidias(error):
    attempt = Attempt(THEN, "ml/train/main", error)
    assert attempt.may_be_about_gpus and attempt.is_about_gpus


def test_any_failed_start_of_a_gpu_container_is_at_least_a_warning(host):
    assert Attempt(THEN, "ml/train/main", "no such user", asked_for_gpus=True).may_be_about_gpus
    fails(with_handler(host), "no such …", is_about_gpus=False, **KEPT)
    assert host.finding(FAILING).severity == "warning"
