"""The decisions behind `cluster pods`, `recover`, `probes` and `smoke`."""

import pytest

from gpunode.cluster.workloads import gpu_check, names, owners, probes, room, smoke_verdicts
from gpunode.cluster.workloads.holders import holders
from gpunode.cluster.workloads.probe_trials import Trial
from gpunode.kube.nodes import ClusterError
from gpunode.report.cluster.workloads import causes_of
from gpunode.report.cluster.workloads_text import holders_lines
from gpunode.rules.cluster.model.hosts import ExaminedHost
from gpunode.rules.registry import cluster_rules
from tests.support import containers
from tests.support.hosts import Host
from tests.support.kube.api_objects import container, node, pod
from tests.support.kube.workloads import GPU_LINE, NO_DEVICES, PASSING, owned_by, workload

DEVICE = "gpunode: device /dev/nvidia0\n"
IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
FAIL = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}


@pytest.mark.parametrize(
    ("text", "given", "namespace"),
    [
        ("web", None, None),
        ("pod/web", "ml", "ml"),
        ("ml/web", None, "ml"),
        ("ml/po/web", "ml", "ml"),
        ("job/web", "job", "job"),
    ],
)
def test_ways_to_name_a_pod(text, given, namespace):
    assert names.parse(text, given, ("pods",)) == names.Reference("web", namespace, ("pods",))


@pytest.mark.parametrize("text", ["", "ml/", "/web", "deploy/web", "other/web", "a/b/c", "..", "Web"])
def test_bad_names(text):
    with pytest.raises(ClusterError):
        names.parse(text, "ml", ("pods",))


@pytest.mark.parametrize(
    ("text", "result"),
    [
        (PASSING, "passed"),
        (NO_DEVICES, "failed"),
        (f"{GPU_LINE}\ngpunode: nvidia-smi 0", "failed"),
        (f"Failed to initialize NVML: Unknown Error\n{DEVICE}gpunode: nvidia-smi 255", "failed"),
        (f"Unable to determine the device handle for gpu 1\n{PASSING}", "failed"),
        (f"{DEVICE}gpunode: nvidia-smi 0", "failed"),
        (DEVICE + NO_DEVICES, "not-checked"),
        (f"sh: nvidia-smi: not found\n{DEVICE}gpunode: nvidia-smi 127", "not-checked"),
        (f"{GPU_LINE}\n{DEVICE}", "not-checked"),
        ("", "not-checked"),
    ],
)
def test_only_devices_and_a_listed_gpu_pass(text, result):
    assert gpu_check.of_script(text).result == result


@pytest.mark.parametrize(
    ("programs", "result"),
    [({"nvidia-smi": (0, GPU_LINE)}, "passed"), ({"nvidia-smi": (255, "no")}, "failed"), ({}, "not-checked")],
)
@pytest.mark.parametrize("by_error", [True, False])
def test_an_image_with_no_shell(programs, result, by_error):
    def run(argv):
        missing = f'exec: "{argv[0]}": executable file not found in $PATH'
        if by_error and argv[0] not in programs:
            raise ClusterError(missing)
        return programs.get(argv[0], (127, missing))

    assert gpu_check.check_with(run).result == result


def family(kind, name="web-1", status=None, **spec):
    defaults = {"backoffLimit": 6, "completions": 1} if kind == "Job" else {"replicas": 2}
    owner = workload(kind, **defaults | spec) | {"status": status or {}}
    owner["metadata"]["uid"] = "owner"
    child = pod(name, "gpu")
    child["metadata"] |= {"uid": name, "ownerReferences": owned_by(owner)}
    return child, owner


def refusal(child, owner, others=(), is_eviction=True):
    try:
        found = owners.owner_of(child, lambda *_: owner)
    except ClusterError as error:
        return str(error)
    return next(owners.blockers(child, found, list(others), is_eviction), "")


@pytest.mark.parametrize(
    ("kind", "details", "why"),
    [
        ("ReplicaSet", {}, ""),
        ("ReplicaSet", {"replicas": 0}, "scaled to zero"),
        ("StatefulSet", {"name": "web-2"}, "scaled down"),
        ("StatefulSet", {}, "web-0 is not ready"),
        ("StatefulSet", {"podManagementPolicy": "Parallel"}, ""),
        ("StatefulSet", {"name": "web-5", "ordinals": {"start": 5}}, ""),
        ("Job", {"status": {"failed": 5}}, ""),
        ("Job", {"status": {"failed": 5, "uncountedTerminatedPods": {"failed": ["x"]}}}, "backoffLimit is 6"),
        ("Job", {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}, "has finished"),
        ("Job", {"suspend": True}, "suspended"),
        ("Job", {"completions": None, "status": {"succeeded": 1}}, "no more pods"),
        ("Job", {"backoffLimitPerIndex": 0}, "backoffLimitPerIndex"),
        ("Job", {"backoffLimit": 0, "podFailurePolicy": {"rules": [IGNORE, FAIL]}}, ""),
        ("Job", {"podFailurePolicy": {"rules": [FAIL, IGNORE]}}, "podFailurePolicy"),
        ("Workflow", {}, "unknown whether"),
    ],
)
def test_which_owners_bring_a_pod_back(kind, details, why):
    said = refusal(*family(kind, **details))
    assert why in said and bool(said) == bool(why)


def test_owners_that_only_seem_to():
    child, job = family("Job", backoffLimit=0, podFailurePolicy={"rules": [IGNORE]})
    assert "backoffLimit" in refusal(child, job, is_eviction=False)
    assert "is gone" in refusal(child, None)
    assert "is gone" in refusal(child, {"metadata": {"uid": "a namesake"}})
    assert "being deleted" in refusal(child, {"metadata": {"uid": "owner", "deletionTimestamp": "now"}})
    child["metadata"]["ownerReferences"][0]["apiVersion"] = "batch.volcano.sh/v1alpha1"
    assert "unknown whether" in refusal(child, job)
    child["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "x"}
    assert "static pod" in refusal(child, job)


@pytest.mark.parametrize(("partition", "is_updated"), [(0, True), (2, False)])
def test_the_user_hears_of_a_newer_template_and_of_lost_volumes(partition, is_updated):
    strategy = {"rollingUpdate": {"partition": partition}}
    child, owner = family("StatefulSet", status={"updateRevision": "new"}, updateStrategy=strategy)
    child["metadata"]["labels"] = {"controller-revision-hash": "old"}
    child["spec"]["volumes"] = [{"name": "scratch", "emptyDir": {}}, {"name": "kept", "hostPath": {}}]
    said = " ".join(owners.consequences(child, owners.Owner(owner), []))
    assert ("template" in said) == is_updated and "lost: scratch." in said and "no other ready pod" in said


def test_a_successor_needs_a_node():
    child, owner = family("ReplicaSet")
    rival = pod("rival", phase="Pending")
    rival["metadata"]["uid"] = "rival"

    def remaining(*nodes):
        by_name = {obj["metadata"]["name"]: obj for obj in nodes}
        return " ".join(room.check(child, owners.Owner(owner), by_name, [child, rival]))

    assert remaining(node("gpu", gpus=1)).endswith("may take the freed GPU first: default/rival.")
    assert "must go to another Node" in remaining(node("gpu", gpus=0), node("other"))
    with pytest.raises(ClusterError, match=r"advertises 0 nvidia\.com/gpu"):
        remaining(node("gpu", gpus=0), node("other", taints=[{"key": "team", "effect": "NoSchedule"}]))


@pytest.mark.parametrize("key", ["node.kubernetes.io/disk-pressure", "ToBeDeletedByClusterAutoscaler"])
def test_a_passing_taint_keeps_a_successor_off_unless_it_is_tolerated(key):
    child, owner = family("ReplicaSet")
    nodes = {"gpu": node("gpu", taints=[{"key": key, "effect": "NoSchedule"}])}
    with pytest.raises(ClusterError, match=f"has the taint {key}, and no other Node"):
        list(room.check(child, owners.Owner(owner), nodes, [child]))
    child["spec"]["tolerations"] = [{"operator": "Exists"}]
    assert list(room.check(child, owners.Owner(owner), nodes, [child])) == []


def test_a_successor_asks_for_what_its_newer_template_does():
    child, owner = family("StatefulSet", status={"updateRevision": "new"}, containers=[container(8)])
    child["metadata"]["labels"] = {"controller-revision-hash": "old"}
    with pytest.raises(ClusterError, match="advertises 2"):
        list(room.check(child, owners.Owner(owner), {"gpu": node("gpu")}, [child]))


def probes_of(*members, chosen=None, shell=None, programs=None, joins_http=False, **spec):
    """`programs` are those of a running pod, each with its exit code and output."""

    def run(argv):
        return programs.get(argv[0], (127, f'"{argv[0]}": executable file not found'))

    found, trial = workload("Deployment", containers=list(members), **spec), Trial(programs and run, "a pod")
    return probes.probes_for(found, probes.ProbeOptions(chosen, None, shell, joins_http), lambda _: trial)


WORKING = {"nvidia-smi": (0, GPU_LINE), "sh": (0, PASSING)}


@pytest.mark.parametrize(
    ("programs", "is_patched", "words"),
    [
        (None, True, "could not try nvidia-smi"),
        ({"sh": (1, NO_DEVICES)}, True, "Fix the cause before"),
        (
            {"nvidia-smi": (255, "no"), "sh": (1, f"{DEVICE}gpunode: nvidia-smi 255")},
            True,
            "exited with status 255",
        ),
        ({"sh": (0, PASSING)}, False, "not on the PATH"),
        ({"sh": (1, DEVICE + NO_DEVICES)}, False, "would kill the container"),
    ],
)
def test_no_probe_goes_where_it_would_kill_a_container_that_has_its_gpu(programs, is_patched, words):
    result = probes_of(container(), programs=programs)
    assert bool(result.patch) == is_patched and words in result.model_dump_json()


def test_a_shell_that_the_image_lacks_is_refused():
    own = container(livenessProbe={"exec": {"command": ["/check"]}})
    assert probes_of(own, programs=WORKING).omitted == []
    with pytest.raises(ClusterError, match="--shell /bin/bsah does not run"):
        probes_of(own, shell="/bin/bsah", programs=WORKING)


@pytest.mark.parametrize(
    ("programs", "joins_http", "is_joined"),
    [
        ({**WORKING, "wget": (0, "")}, True, True),
        ({**WORKING, "wget": (0, "")}, False, False),
        ({**WORKING, "wget": (1, "refused")}, True, False),
        (None, True, False),
    ],
)
def test_an_http_check_is_joined_only_on_request_and_if_it_passes(programs, joins_http, is_joined):
    own = container(
        livenessProbe={"httpGet": {"port": "web", "path": "/up"}},
        ports=[{"name": "web", "containerPort": 81}],
    )
    result = probes_of(own, programs=programs, joins_http=joins_http)
    (patched,) = result.patch["spec"]["template"]["spec"]["containers"]
    assert ("livenessProbe" in patched, "readinessProbe" in patched) == (is_joined, not is_joined)
    if is_joined:
        assert patched["livenessProbe"]["httpGet"] is None
        assert patched["livenessProbe"]["exec"]["command"][-1] == "http://127.0.0.1:81/up"


def test_likely_causes_include_the_clusters_rules():
    assert {cause.rule for cause in causes_of("Insufficient nvidia.com/gpu")} & set(cluster_rules())


def test_probes_go_only_where_nvidia_smi_can_pass():
    blind = probes_of(container(env={"NVIDIA_DRIVER_CAPABILITIES": "compute"}))
    assert (blind.patch, len(blind.omitted)) == ({}, 2)
    assert probes_of(container(0, env={"NVIDIA_VISIBLE_DEVICES": "all"})).patch
    for chosen, why in [("proxy", "asks for no GPU"), ("typo", "it has main, proxy")]:
        with pytest.raises(ClusterError, match=why):
            probes_of(container(), container(0, "proxy"), chosen=chosen)


def test_an_exec_probe_keeps_its_command_and_gains_time():
    own = {"exec": {"command": ["/check", "a b"]}, "timeoutSeconds": 40}
    result = probes_of(container(startupProbe=own), shell="/bin/dash")
    (patched,) = result.patch["spec"]["template"]["spec"]["containers"]
    command = ["/bin/dash", "-c", 'nvidia-smi -L && exec "$@"', "sh", "/check", "a b"]
    assert patched["startupProbe"] == {"exec": {"command": command}, "timeoutSeconds": 55}
    assert "initialDelaySeconds" not in patched["livenessProbe"]


@pytest.mark.parametrize(
    ("spec", "needs_a_spare"),
    [({"replicas": 3}, True), ({"replicas": 4}, False), ({"strategy": {"type": "Recreate"}}, False)],
)
def test_a_rollout_that_needs_a_spare_gpu_is_pointed_out(spec, needs_a_spare):
    assert any("waits for ever" in note for note in probes_of(container(), **spec).notices) == needs_a_spare


@pytest.mark.parametrize(
    ("status", "state", "result"),
    [
        ({}, {"waiting": {"reason": "ContainerCreating"}}, None),
        ({}, {"terminated": {"reason": "StartError", "exitCode": 128, "message": "hook failed"}}, "failed"),
        (
            {},
            {
                "terminated": {
                    "reason": "StartError",
                    "exitCode": 128,
                    "message": '"sh": executable file not found',
                }
            },
            "not-checked",
        ),
        ({}, {"terminated": {"reason": "OOMKilled", "exitCode": 137}}, "not-checked"),
        ({"phase": "Failed", "reason": "OutOfnvidia.com/gpu"}, {}, "not-checked"),
        (
            {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"},
            {},
            "failed",
        ),
    ],
)
def test_a_smoke_pod_fails_a_node_only_for_its_gpu(status, state, result):
    statuses = [{"name": smoke_verdicts.CONTAINER, "state": state}]
    verdict = smoke_verdicts.verdict_without_output({"status": {**status, "containerStatuses": statuses}})
    assert (verdict and verdict.result) == result


@pytest.fixture
def seen(tmp_path):
    """Takes the GPU's processes. `train` has the GPU, `blind` lacks it, and `stowaway` has it unasked."""
    host = containers.with_handler(Host(tmp_path))
    containers.container(host, "train")
    containers.container(host, "blind", devices={}, libraries={}, toolkit="")
    containers.container(host, "stowaway", grant="variable")
    containers.container(host, "renewed")
    pods = [
        pod(name, "gpu", gpus=int(name != "stowaway")) for name in ("train", "blind", "stowaway", "renewed")
    ]
    pods[0]["metadata"]["uid"] = "1-2"
    pods[3]["status"]["containerStatuses"] = [{"name": "main", "containerID": "containerd://a-later-one"}]

    def look(processes):
        host.driver["nvml"]["gpus"][0]["health"] = {"processes": processes}
        found = holders({"gpu": node("gpu", 4)}, pods, {"gpu": ExaminedHost("h", host.plan().host, [])})
        by_name = {entry.name.removeprefix("default/"): entry for entry in found.nodes[0].pods}
        return by_name, found.nodes[0].gpus[0], "\n".join(text for text, _ in holders_lines(found, {}))

    return look


def process(cgroup, mib):
    return {"pid": 9, "name": "python", "cgroup": cgroup, "memory_bytes": mib and mib << 20}


IN_TRAIN = "/kubepods.slice/kubepods-pod1_2.slice/x.scope"


def test_holders_by_gpu(seen):
    pods, gpu, text = seen([process(IN_TRAIN, 100), process(IN_TRAIN, 20), process("/user.slice", 3)])
    assert {name: (entry.has_gpu, entry.memory_bytes) for name, entry in pods.items()} == {
        "train": (True, 120 << 20),
        "blind": (False, 0),
        "stowaway": (True, 0),
        "renewed": (None, None),
    }
    assert gpu.held_bytes == 123 << 20 and "on the host, outside any pod: 3 MiB" in text
    assert "default/stowaway: no GPU granted" in text


@pytest.mark.parametrize("processes", [None, [process(IN_TRAIN, None)], [process("", 5)]])
def test_unknown_memory_is_not_zero(seen, processes):
    pods, _, text = seen(processes)
    assert pods["train"].memory_bytes is None and "Running, has its GPU, memory unknown" in text
