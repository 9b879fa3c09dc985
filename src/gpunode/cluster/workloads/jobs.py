"""What the loss of one pod does to a Job."""

from collections.abc import Iterator

from gpunode.cluster.workloads.state import conditions_met
from gpunode.kube.objects import Object, annotations_of

_ENDINGS = {"Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"}
_KILLED = (137, 143)  # By SIGKILL and by SIGTERM.


def index_of(pod: Object) -> str | None:
    return annotations_of(pod).get("batch.kubernetes.io/job-completion-index")


def _matches(rule: Object, code: int, is_eviction: bool) -> bool:
    if codes := rule.get("onExitCodes"):
        return (code in codes["values"]) is (codes["operator"] == "In")
    conditions = {(entry["type"], entry.get("status", "True")) for entry in rule.get("onPodConditions") or []}
    return is_eviction and ("DisruptionTarget", "True") in conditions


def _actions(job: Object, is_eviction: bool) -> set[str]:
    """Return the podFailurePolicy actions that a killed pod may trigger. The first matching rule decides."""
    rules = job["spec"].get("podFailurePolicy", {}).get("rules", [])
    return {
        next((rule["action"] for rule in rules if _matches(rule, code, is_eviction)), "Count")
        for code in _KILLED
    }


def blockers(job: Object, pod: Object, is_eviction: bool) -> Iterator[str]:
    """Yield clauses that say why the Job would not survive the loss of the pod."""
    spec, status, actions = job["spec"], job.get("status", {}), _actions(job, is_eviction)
    if conditions_met(job) & _ENDINGS:
        yield "has finished, so nothing would recreate the pod"
    if spec.get("suspend") or spec.get("parallelism") == 0:
        yield "is suspended, so nothing would recreate the pod"
    if spec.get("completions") is None and status.get("succeeded"):
        yield "creates no more pods, because one has already succeeded"
    if actions & {"FailJob", "FailIndex"}:
        yield "would fail under its podFailurePolicy if the pod were stopped"
    if "Count" not in actions:
        return
    failures = status.get("failed", 0) + len(status.get("uncountedTerminatedPods", {}).get("failed", []))
    if failures >= spec["backoffLimit"]:
        yield (
            f"would fail, because a stopped pod counts as a failure. The Job's failure count is {failures} "
            f"and its backoffLimit is {spec['backoffLimit']}. Raise the backoffLimit first"
        )
    of_index = annotations_of(pod).get("batch.kubernetes.io/job-index-failure-count", "0")
    if "backoffLimitPerIndex" in spec and int(of_index) >= spec["backoffLimitPerIndex"]:
        yield f"would give up on index {index_of(pod)}, which has reached backoffLimitPerIndex"
