from collections.abc import Iterator
from functools import partial

from gpunode.model.cdi.specs import Cdi
from gpunode.model.cdi.staleness import some
from gpunode.model.cdi_spec import Spec
from gpunode.model.edits import Edit, SetText
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule

IF_USED = "Nothing on this host is known to use those devices. A container that requests one fails to start."


def _remove(specs: list[Spec]) -> list[Edit]:
    return [SetText(spec.path, None) for spec in specs]


def _conflict(cdi: Cdi, kept: Spec, duplicates: list[Spec]) -> Fault:
    paths = " and ".join(spec.path for spec in duplicates)
    shared = sorted({name for spec in duplicates for name in spec.names & kept.names})
    evidence = (
        f"{kept.path} and {paths} define the same devices: {some(shared)}. An engine ignores a device that "
        "is defined twice in one directory."
    )
    is_needed = cdi.is_needed(kept)
    if owner := next((spec.owner for spec in duplicates if spec.owner), None):
        remedy = f"Remove the file that {owner} no longer writes."
        return Fault(evidence, remedy).rated("warning", IF_USED, when=not is_needed)
    lost = [f"the device {name}" for spec in duplicates for name in sorted(spec.names - kept.names)]
    additions = (edit for spec in duplicates for edit in spec.manual_additions)
    lost += [edit for edit in additions if edit not in kept.manual_additions]
    remedy = f"Remove {paths}." + (f" This loses {some(lost)}." if lost else "")
    fault = Fault(evidence, remedy, partial(_remove, duplicates), on_request=bool(lost) or not is_needed)
    return fault.rated("advice", IF_USED, when=not is_needed)


def check(host: HostState) -> Iterator[Fault]:
    cdi = Cdi(host)
    for kept, *duplicates in cdi.conflicts:
        yield _conflict(cdi, kept, duplicates)
    for spec in cdi.specs:
        if spec.owner or any(spec in group for group in cdi.conflicts) or not (winners := cdi.shadows(spec)):
            continue
        if any(host.snapshot.text(winner.path) == host.snapshot.text(spec.path) for winner in winners):
            continue  # Through a link they may be one file, and nothing differs until one is renewed.
        evidence = (
            f"{spec.path} has no effect, because {winners[0].path} defines the same devices and overrides it."
        )
        if all(cdi.is_refreshed(winner.path) for winner in winners):
            remedy = f"Remove {spec.path}, which nothing keeps up to date."
            breaks = f"Nothing fails now, but an edit of {spec.path} has no effect."
            yield Fault(evidence, remedy, partial(_remove, [spec]), "advice", on_request=True, breaks=breaks)
        else:
            remedy = (
                "Keep the spec that is generated again when the driver changes, and remove the other spec."
            )
            breaks = f"Nothing fails now, but an edit of {spec.path} has no effect."
            yield Fault(evidence, remedy, severity="advice", breaks=breaks)


RULE = Rule(
    id="cdi-spec-duplicated",
    severity="error",
    meaning="Two CDI specs define the same device.",
    breaks="Containers cannot get the device, or get it from a different spec than you expect.",
    sign="`grep -l nvidia.com/gpu /etc/cdi/* /var/run/cdi/*` lists more than one file.",
    remedy="Keep the spec that is generated again when the driver changes, and remove the others. Engines "
    "ignore a device that is defined twice in one directory, and `/var/run/cdi` overrides `/etc/cdi`.",
    avoid="Generating the spec under yet another name, which adds one more conflict.",
    symptoms=('conflicting device "*nvidia.com/', "unresolvable CDI devices nvidia.com/gpu"),
    fixed="yes",
    check=check,
    parts=("runtime",),
)
