"""Detection of the smoke pods that a killed run left behind."""

from datetime import datetime, timedelta

from gpunode.cluster.workloads.smoke_pods import RUNNER_ANNOTATION
from gpunode.formats.process_mark import has_died
from gpunode.kube.objects import Object, annotations_of

# After a pod's deadline, a living run needs less than this to read its result and remove it.
MARGIN = timedelta(minutes=2)


def made_at(pod: Object) -> datetime:
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"].replace("Z", "+00:00"))


def is_leftover(pod: Object, now: datetime) -> bool:
    """Return whether the pod's run is over. `now` is the server's time, since our clock may be off."""
    mark, seconds = annotations_of(pod).get(RUNNER_ANNOTATION), pod["spec"].get("activeDeadlineSeconds")
    if mark is None or seconds is None:
        return False
    return has_died(mark) or now > made_at(pod) + timedelta(seconds=seconds) + MARGIN
