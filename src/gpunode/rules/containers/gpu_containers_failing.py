import re
from collections.abc import Iterator

from gpunode.model.engine import runs_toolkit_by_default
from gpunode.model.gpu.container_evidence import shortcomings
from gpunode.model.node import HostState
from gpunode.model.snapshot.reads import Reads
from gpunode.rules.containers import container_without_gpu, failures, helpers
from gpunode.rules.containers.failures import Failing
from gpunode.rules.rule import Fault, NotCheckedError, Rule

MOST_CAUSES, MOST_CHARACTERS = 3, 400


def _advice(one: Failing) -> str:
    failure, live, is_dockers = one.failure, one.engine.live, one.name.startswith("docker/")
    if one.unknown_handler:
        return f"{one.engine.name} has no such runtime. Correct the handler of the pod's RuntimeClass."
    if one.lacks_driver_files and is_dockers and not failure.ran:
        return "It got none of the driver's files. Start it with `--gpus all` or `--runtime=nvidia`."
    if one.lacks_driver_files and failure.asked_for_gpus is False:
        return "It asks for no GPU, so it gets none of the driver's files. Give it a limit on nvidia.com/gpu."
    if one.lacks_driver_files and failure.handler == "" and live and runs_toolkit_by_default(live):
        return "If the pod is older than the nvidia default, it still runs under runc: delete it."
    known = f"Its known causes include {', '.join(one.causes[:MOST_CAUSES])}. " * bool(one.causes)
    return f"{known}Read the whole error in {failure.place}, and give it to `gpunode explain`."


def _absent_gpu(host: HostState, one: Failing) -> str | None:
    """The node that it asked for, if no GPU of this host has that number."""
    named = re.search(r"/dev/nvidia\d+", one.failure.error)
    offered = [each.path for each in host.driver.devices.nodes] if host.driver else []
    return named[0] if named and "/dev/nvidia0" in offered and named[0] not in offered else None


def _host_is_shown_to_work(host: HostState, one: Failing) -> bool:
    """Whether this run's test containers went the way that the failed one did, and all passed."""
    if one.unknown_handler or one.lacks_driver_files or not one.failure.engine:
        return False
    checks = [check for check in host.snapshot.containers if check.unit == one.engine.unit_name]
    driver = host.driver
    return bool(
        checks
        and driver
        and all(each.inside and not (each.note or shortcomings(each, driver)) for each in checks)
    )


def _fault(host: HostState, alike: list[Failing]) -> Fault:
    one = alike[-1]
    error = one.failure.error
    shown = error if len(error) <= MOST_CHARACTERS else "… " + error[-MOST_CHARACTERS:].partition(" ")[2]
    what = "ended with" if one.failure.ran else "failed to start with"
    advice, is_a_mistake = _advice(one), not one.is_explained
    is_a_mistake |= one.lacks_driver_files and one.failure.asked_for_gpus is False
    if absent := _absent_gpu(host, one):
        advice, is_a_mistake = f"No GPU of this host is {absent}. Ask for one that it has.", True
    elif _host_is_shown_to_work(host, one):
        advice, is_a_mistake = f"The test containers get their GPUs now, so try it again. {advice}", True
    return Fault(
        f"Under {one.engine.name}, {failures.names(alike)} {what}: {shown}",
        f"{advice} {failures.ENDS}",
        severity="warning" if is_a_mistake else None,
        breaks="That container does not run. Others are not affected." if is_a_mistake else None,
        symptom_of=(*one.causes, container_without_gpu.RULE.id),
    )


def check(host: HostState) -> Iterator[Fault]:
    if host.snapshot.failures is None:
        raise NotCheckedError("the snapshot does not cover the engines' logs")
    groups: dict[tuple[str, str, bool], list[Failing]] = {}
    for one in failures.current(host):
        if not failures.ran_under_runc(host, one):  # That is nvidia-not-default-runtime.
            groups.setdefault(
                (one.engine.name, one.failure.error, one.failure.asked_for_gpus is False), []
            ).append(one)
    yield from (_fault(host, alike) for alike in groups.values())
    unlogged = [f"{one.name} keeps no log of failed starts" for one in host.engines if not one.has_daemon]
    helpers.admit_gaps([*host.snapshot.failures.gaps, *unlogged])


RULE = Rule(
    id="gpu-containers-failing",
    severity="error",
    meaning="An engine or the kubelet reports that a GPU container has lately failed, and no other finding "
    "accounts for it.",
    breaks="Those containers do not run.",
    sign="`kubectl describe pod`, `docker inspect` or the engine's journal shows the error.",
    remedy="Give the whole error to `gpunode explain`, and run `gpunode verify` to tell "
    "the host's faults from the workload's.",
    symptoms=(),
    fixed="no",
    needs="host",
    check=check,
    reads=Reads(paths=(("failures", failures.vocabulary()),)),
)
