"""How the findings of every rule give way to the GPU Operator, and to virtual machines."""

import dataclasses

from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.node import HostState
from gpunode.model.operator.installer import restart_advice
from gpunode.model.operator.state import DRIVER, TOOLKIT, Part
from gpunode.rules.driver import kernel_module_not_loaded
from gpunode.rules.operator import operator_broken, operator_starting
from gpunode.rules.owners import Owners
from gpunode.rules.rule import Finding, Rule
from gpunode.rules.system import apply_interrupted, cordon_left_behind

_ABOUT_NODES = {"device-nodes-missing", "device-nodes-not-persistent", "uvm-device-nodes-missing"}
_FOR_LACK_OF_TOOLKIT = {
    "cdi-spec-missing",
    "cdi-spec-stale",
    "container-without-gpu",
    "gpu-containers-failing",
    "runtime-binary-missing",
    "runtime-not-registered",
    "runtime-restart-pending",
    "toolkit-not-installed",
}
_FOR_LACK_OF_DRIVER = {
    "driver-library-missing",
    "kernel-module-not-loaded",
    "nvml-not-checked",
    "dev-char-symlinks-missing",
    *_ABOUT_NODES,
}
# These finish gpunode's own work, which may be what keeps the Operator's pods from starting.
_NEVER_HELD = (apply_interrupted.RULE.id, cordon_left_behind.RULE.id)


def refuse_generated_files(host: HostState, edits: tuple[Edit, ...]) -> None:
    installer = host.operator.installer
    for path in (getattr(edit, "path", "") for edit in edits):
        if installer and installer.generates(path):
            raise NoSafeFixError(
                f"The GPU Operator generates {path}. "
                f"To have it written again, {restart_advice(installer.pod)}."
            )


def _explained_by(host: HostState, parts: list[Part]) -> set[str]:
    names = {part.name for part in parts}
    explained = set(_FOR_LACK_OF_DRIVER) if DRIVER in names else set()
    if TOOLKIT in names or (DRIVER in names and host.operator.installer):
        explained |= _FOR_LACK_OF_TOOLKIT
    return explained


def _is_needless(host: HostState, finding: Finding) -> bool:
    if finding.rule not in _ABOUT_NODES or not host.operator.serves_devices:
        return False
    return host.settings.device_nodes == "auto" and not (host.devices and host.devices.is_installed)


def serves_only_virtual_machines(host: HostState) -> bool:
    return bool(host.snapshot.kernel and host.snapshot.kernel.gives_all_cards_to_virtual_machines)


def applies(host: HostState, rule: Rule) -> bool:
    """A host whose GPUs all belong to virtual machines needs no toolkit, handler or device node."""
    if serves_only_virtual_machines(host) and rule.id not in (kernel_module_not_loaded.RULE.id, *_NEVER_HELD):
        return False
    return host.has_gpus or not rule.needs_gpu


def _is_beyond_operator(host: HostState, finding: Finding, owners: Owners) -> bool:
    """Docker and Podman beside a cluster's engine use the Operator's driver, but not its toolkit."""
    if any(part.name == DRIVER for state in ("starting", "broken") for part in host.operator.in_state(state)):
        return False
    of_finding = owners.of(finding)
    return len(of_finding) < len(host.installed) and {one.name for one in of_finding} <= {"docker", "podman"}


def suppress_during_operator_setup(host: HostState, findings: list[Finding], owners: Owners) -> list[Finding]:
    """A part that is starting or broken is reported in place of the errors that follow from it."""
    operator = host.operator
    starting = operator.in_state("starting")
    passing = _explained_by(host, starting) | ({"runtime-not-running"} if operator.is_installing else set())
    lasting = _explained_by(host, operator.in_state("broken"))
    findings = [one for one in findings if not _is_needless(host, one)]
    symptoms = [one for one in findings if one.rule in passing or (one.rule in lasting and not one.edits)]
    symptoms = [one for one in symptoms if not _is_beyond_operator(host, one, owners)]
    # Named, or a report would count them as clean.
    folded = tuple(dict.fromkeys(one.rule for one in symptoms))
    causes = (operator_starting.RULE.id, operator_broken.RULE.id)
    findings = [
        dataclasses.replace(one, explains=folded) if one.rule in causes else one
        for one in findings
        if one not in symptoms
    ]
    if not starting and not operator.is_installing:
        return findings
    reason = f"Nothing is changed while the GPU Operator sets this host up; see {operator_starting.RULE.id}."
    if not starting:
        reason = "Nothing is changed while the GPU Operator's installer is at work."
    return [
        dataclasses.replace(one, edits=(), blocked_reason=reason)
        if one.edits and one.rule not in _NEVER_HELD
        else one
        for one in findings
    ]
