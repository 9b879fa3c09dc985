"""The words for a change, and the part of its diff that is shown."""

import posixpath
import re
from collections.abc import Hashable, Sequence

from gpunode.report.model import Change, HostReport, ReportedDisruption, ReportedRestart, Step
from gpunode.report.style import Style
from gpunode.report.wording import lines_of, some_of

ACTIVATIONS = {
    "restart": ("restart {}", "restarted {}"),
    "reload": ("reload {}", "reloaded {}"),
    "watch": ("wait for {} to load the change by itself", "{} loaded the change by itself"),
}
DEVICE_ACTIONS = {"link": "make {} links", "node": "make {} device nodes", "remove": "remove {} entries"}
# The changes that name a Node, a container or a run, which differs from host to host.
OF_THE_MOMENT = ("drain", "uncordon", "restart-container", "journal")
MOST_NAMES = 12
LONGEST_SPEC_DIFF = 20
ELISION = "..."
_OWN_PROGRAM = re.compile(r"gpunode[\w./-]*\.(sh|py|service|path|timer|rules)$")
_CDI_SPEC = re.compile(r"/cdi/[^/]+\.(yaml|json)$")
_ENABLING_LINK = re.compile(r"(.*\.wants)/([^/]+)")


def _verb(diff: str) -> str:
    old, new, *_ = (*diff.split("\n", 2), "")
    return "create" if old == "--- /dev/null" else "delete" if new == "+++ /dev/null" else "edit"


def headline(change: Change) -> str:
    """Return what a change does, in the imperative."""
    path = change.path
    if change.kind == "link" and (link := _ENABLING_LINK.fullmatch(path)):
        return f"enable {link[2]} (a link in {link[1]})"
    what = {
        "file": f"{_verb(change.diff)} {path}",
        "link": f"link {path} -> {change.detail}",
        "node": f"make the device node {path} ({change.detail})",
        "setting": f"set {path}: {change.detail}",
        "load-module": f"load the kernel module {path}",
        "daemon-reload": "run systemctl daemon-reload",
        "restart-container": f"restart the container {path}, to give it its GPUs back",
        "journal": f"finish {change.detail}",
        "drain": f"cordon and drain its Kubernetes Node {path or '(not looked up)'}, then uncordon it",
        "uncordon": f"uncordon Node {path}",
        "initramfs": f"rebuild {path}, which has a copy of a file of gpunode's",
        "remove-key": f"remove the key {path} from rpm",
        "move": f"move {path} back to {change.detail}",
        "release": f"release the hold on {path}",
    }
    return what.get(change.kind, f"{change.kind} {path}")


def is_of_a_device(change: Change) -> bool:
    return change.kind in DEVICE_ACTIONS and re.match(r"([^/]*:)?/dev/", change.path) is not None


def device_headlines(changes: Sequence[Change]) -> list[str]:
    """Return one line for the changes of each kind in each directory of /dev."""
    alike: dict[tuple[str, str], list[Change]] = {}
    for change in changes:
        alike.setdefault((change.kind, posixpath.dirname(change.path)), []).append(change)
    return [headline(many[0]) if len(many) == 1 else _together(*key, many) for key, many in alike.items()]


def _together(kind: str, directory: str, changes: list[Change]) -> str:
    names = [posixpath.basename(change.path) for change in changes]
    what = f"{DEVICE_ACTIONS[kind].format(len(names))} in {directory}"
    if kind != "link":
        return f"{what}: {some_of(names, MOST_NAMES)}"
    targets = [posixpath.normpath(posixpath.join(directory, change.detail)) for change in changes]
    return f"{what}, to {some_of(targets, MOST_NAMES)}"


def activation(restart: ReportedRestart, is_done: bool) -> str:
    """Return the line for a restart or a reload, with its effect on workloads."""
    line = ACTIVATIONS[restart.how][is_done].format(restart.unit)
    if is_done:
        return line
    return f"{line} ({'this stops its workloads' if restart.stops_workloads else 'no workload stops'})"


def impact(disruption: ReportedDisruption, most: int | None) -> str:
    """Return what a change puts at risk, with the workloads that it hits."""
    if disruption.workloads:
        label = "interrupts" if disruption.stops_workloads else "risk"
        return f"{label}: {disruption.cause}: {some_of(disruption.workloads, most)}."
    spared = " No workload that runs now is affected." if disruption.stops_workloads else ""
    return f"risk: {disruption.cause}.{spared}"


def why_folded(change: Change, style: Style) -> str | None:
    """Return what kind of file this is, if its diff is of no use to a reviewer and is left for `-v`."""
    if style.verbose:
        return None
    if _CDI_SPEC.search(change.path) and change.diff.count("\n") > LONGEST_SPEC_DIFF:
        return "the CDI spec that nvidia-ctk generates"
    is_stock = _OWN_PROGRAM.search(change.path) and not change.may_be_customised
    if is_stock and _verb(change.diff) != "edit" and not style.shows_own_files:
        return "gpunode's own"
    return None


def diff_of(change: Change | Step, style: Style) -> list[str]:
    """Return a diff's lines. In brief it has no file names or line numbers, which differ between hosts."""
    lines = lines_of(change.diff)
    return lines if style.verbose else [ELISION if line[0] == "@" else line for line in lines[3:]]


def essence(diff: Sequence[str]) -> tuple[str, ...]:
    """Return a diff's lines without the context."""
    return tuple(line for line in diff if line[0] in "+-")


def identity(change: Change) -> int:
    """Return what the same edit on two hosts has in common. CDI specs, which name GPUs, are all alike."""
    return 0 if _CDI_SPEC.search(change.path) else change.fingerprint


def common(diffs: Sequence[Sequence[str]]) -> list[str]:
    """Return the first of several diffs with one essence, less the context that not all of them have."""
    shared = set(diffs[0]).intersection(*diffs[1:])
    lines = [line for line in diffs[0] if line in shared]
    printed = [at for at, line in enumerate(lines) if line.strip()]
    return lines[printed[0] : printed[-1] + 1] if printed else []


def signature(report: HostReport) -> Hashable:
    """Return a value that is equal for hosts with the same change, whatever their GPUs, pods and Nodes."""
    brief = Style()
    parts: set[Hashable] = {(restart.how, restart.unit) for restart in report.restarts}
    parts |= {(step.text, essence(diff_of(step, brief))) for stage in report.stages for step in stage.steps}
    for change in report.changes:
        if change.kind in OF_THE_MOMENT or is_of_a_device(change):
            parts.add(change.kind)
        else:
            parts.add((change.kind, change.path, change.detail, identity(change)))
    return frozenset(parts)
