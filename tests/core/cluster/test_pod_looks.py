"""`cluster check` without hosts: its look into pods, and a summary that owns up to what it did not see."""

import pytest

from gpunode.cluster.workloads import gpu_check, pod_looks
from gpunode.kube.nodes import ClusterError
from gpunode.report.cluster import check as cluster_check
from gpunode.rules.cluster.diagnose import diagnose
from gpunode.rules.cluster.model.index import index_of
from tests.support import working
from tests.support.kube.api_objects import node, pod, runtime_class, view
from tests.support.kube.cluster_checks import Checked, joined, owned, plugin
from tests.support.reports import shown

DEVICE = "gpunode: device /dev/nvidia0\n"
WORKS = f"GPU 0: Tesla T4 (UUID: GPU-1)\n{DEVICE}gpunode: nvidia-smi 0\n"
ABSENT = "gpunode: nvidia-smi absent\n"
RULE = "gpu-pod-without-devices"


def running(name, on="a", **spec):
    made = pod(name, on, **spec)
    made["status"]["containerStatuses"] = [{"name": "main", "state": {"running": {}}}]
    return made


@pytest.fixture
def look(monkeypatch):
    """Check pods whose exec gives these answers, by name. Return Node a's verdict and the pods entered."""

    def check(pods, answers, most=50, hosts=()):
        entered = []

        def runner(api, pod, container, seconds):
            entered.append(pod["metadata"]["name"])

            def run(argv):
                if isinstance(answer := answers.get(pod["metadata"]["name"], WORKS), Exception):
                    raise answer
                return 0, answer

            return run

        monkeypatch.setattr(gpu_check, "runner", runner)
        nodes = [node("a", 1), node("b", 1)]
        seen = view(hosts, nodes=nodes, pods=[plugin(), plugin("b"), *pods], runtimeclasses=[runtime_class()])
        seen.looks = pod_looks.look_into_pods(None, index_of(seen), most)
        return diagnose(seen)["a"], set(entered)

    return check


def gap(verdict):
    return "".join(gap.reason for gap in verdict.not_checked if gap.rule == RULE)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (ABSENT, "no /dev/nvidiaN"),
        (f"Failed to initialize NVML: Unknown Error\n{DEVICE}gpunode: nvidia-smi 255\n", "Unknown Error"),
    ],
)
def test_only_the_broken_pod_is_named(look, answer, words):
    verdict, _ = look([running("good"), running("bad")], {"bad": answer})
    (found,) = verdict.findings
    assert (found.rule, found.severity, gap(verdict)) == (RULE, "error", "")
    assert "default/bad/main" in found.evidence and words in found.evidence and "--read-hosts" in found.remedy


@pytest.mark.parametrize(
    ("cause", "is_named"),
    [
        ("lstat /dev/nvidiactl: no such file or directory", True),
        ("nvidia-container-cli: initialization error: nvml error: driver not loaded", True),
        ('exec: "/opt/nvidia/train": no such file or directory', False),
    ],
)
def test_a_container_that_cannot_start_is_named_only_for_a_gpu_reason(look, cause, is_named):
    stuck = pod("stuck", "a")
    waiting = {
        "reason": "CreateContainerError",
        "message": f"task {'0' * 500}: OCI runtime create failed: {cause}",
    }
    stuck["status"].update(
        phase="Pending", containerStatuses=[{"name": "main", "state": {"waiting": waiting}}]
    )
    said = [found.evidence for found in look([stuck], {})[0].findings]
    assert (
        said == [f"The container default/stuck/main was granted a GPU, but cannot start: {cause}."] * is_named
    )


@pytest.mark.parametrize("answer", [DEVICE + ABSENT, "", ClusterError("exec did not answer")])
def test_a_look_that_shows_nothing_is_neither_a_fault_nor_a_pass(look, answer):
    verdict, _ = look([running("good"), running("dark")], {"dark": answer})
    assert not verdict.findings and "could not check default/dark/main from inside" in gap(verdict)


def test_the_few_looks_go_to_different_workloads_and_nodes(look):
    replicas = [owned(running(f"{on}-{at}", on)) for on in "ab" for at in range(1000)]
    verdict, entered = look([*replicas, running("last", runtimeClassName="nvidia")], {"last": ABSENT}, most=3)
    assert entered == {"a-0", "b-0", "last"} and "default/last/main" in verdict.findings[0].evidence
    assert "--max-execs allows 3 of the 2001" in gap(verdict)


def test_no_look_starts_after_the_deadline(look, monkeypatch):
    monkeypatch.setattr(pod_looks, "START_SECONDS", -1)
    verdict, entered = look([running("train")], {})
    assert not entered and "ran out" in gap(verdict)


def test_no_pod_is_entered_whose_host_was_read_or_that_has_no_gpu(look, host):
    pods = [running("read"), running("unread", "b"), running("web", "b", gpus=0)]
    assert look(pods, {}, hosts=joined(working.on_k3s(host)))[1] == {"unread"}


def test_the_summary_says_what_was_not_seen_and_how_to_see_it(host):
    def summary(checked):
        return " ".join(shown(*cluster_check.reports(checked.verdicts, {}), view="diagnosis").split())

    blind = summary(Checked())
    assert "no fault found" not in blind.lower() and "1 checked only through the API" in blind
    assert (
        "did not see the driver, toolkit or container engine of 1 Node" in blind and "--read-hosts" in blind
    )
    assert "1 with no fault found" in summary(Checked(joined(working.on_k3s(host))))
