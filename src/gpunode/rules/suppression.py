"""Suppresses the symptoms of other findings, and what the GPU Operator or virtual machines make moot."""

import dataclasses
from collections.abc import Mapping

from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.host_state import HostState
from gpunode.model.operator.installer import restart_advice
from gpunode.model.operator.state import DRIVER, TOOLKIT, Part
from gpunode.rules.driver import kernel_module_not_loaded
from gpunode.rules.operator import operator_broken, operator_starting
from gpunode.rules.owners import Owners
from gpunode.rules.rule import Finding, Rule
from gpunode.rules.system import apply_interrupted, cordon_left_behind

NODEADM_WRITES = "/etc/containerd/config.toml"
_ABOUT_DEVICE_NODES = {"device-nodes-missing", "device-nodes-not-persistent", "uvm-device-nodes-missing"}
_FOR_LACK_OF_TOOLKIT = {
    "cdi-spec-missing",
    "cdi-spec-stale",
    "container-without-gpu",
    "default-runtime-broken",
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
    *_ABOUT_DEVICE_NODES,
}
# These finish gpunode's own work, which may be what keeps the Operator's pods from starting.
_NEVER_BLOCKED = (apply_interrupted.RULE.id, cordon_left_behind.RULE.id)


def block_fix(finding: Finding, reason: str) -> Finding:
    return dataclasses.replace(finding, edits=(), blocked_reason=reason) if finding.edits else finding


def refuse_generated_files(host: HostState, edits: tuple[Edit, ...]) -> None:
    """Raise `NoSafeFixError` if an edit touches a file that the GPU Operator or a cloud generates."""
    installer = host.operator.installer
    for path in (getattr(edit, "path", "") for edit in edits):
        if installer and installer.generates(path):
            advice = restart_advice(installer.pod)
            raise NoSafeFixError(
                f"gpunode does not edit {path}, because the GPU Operator generates that file. To have it "
                f"written again, {advice}."
            )
        if path == NODEADM_WRITES and host.snapshot.platform.has_nodeadm:
            raise NoSafeFixError(
                f"gpunode does not edit {path}, because EKS's nodeadm writes that file at each boot, with an "
                '"nvidia" runtime if the toolkit is in /usr/bin by then. Put any other setting under '
                "spec.containerd.config of the NodeConfig in the user data, and replace or reboot the Node."
            )


def _explained_by(host: HostState, parts: list[Part]) -> set[str]:
    names = {part.name for part in parts}
    explained = set(_FOR_LACK_OF_DRIVER) if DRIVER in names else set()
    if TOOLKIT in names or (DRIVER in names and host.operator.installer):
        explained |= _FOR_LACK_OF_TOOLKIT
    return explained


def _is_needless(host: HostState, finding: Finding) -> bool:
    if finding.rule not in _ABOUT_DEVICE_NODES or not host.operator.serves_devices:
        return False
    return host.settings.device_nodes == "auto" and not (host.devices and host.devices.is_installed)


def serves_only_virtual_machines(host: HostState) -> bool:
    return bool(host.snapshot.kernel and host.snapshot.kernel.gives_all_cards_to_virtual_machines)


def applies(host: HostState, rule: Rule) -> bool:
    """Return whether to run a rule. A host that gives all GPUs to virtual machines needs almost none."""
    still_needed = (kernel_module_not_loaded.RULE.id, *_NEVER_BLOCKED)
    if serves_only_virtual_machines(host) and rule.id not in still_needed:
        return False
    kinds = {"linux", "unknown"} if host.platform.kind == "unknown" else {host.platform.kind}
    is_relevant = host.has_gpus or not rule.needs_gpu or (host.builds_image and rule.needs == "files")
    return is_relevant and not kinds.isdisjoint(rule.platforms)


def refuse_on_unknown_platform(host: HostState, rule: Rule) -> None:
    if host.platform.kind == "unknown" and rule.id not in (*host.settings.fix, *_NEVER_BLOCKED):
        raise NoSafeFixError(
            "gpunode changes nothing on a platform that it does not know. To have it make this change all "
            f"the same, add {rule.id} to gpu_fix."
        )


def _is_beyond_operator(host: HostState, finding: Finding, owners: Owners) -> bool:
    """Return whether a finding is only about Docker or Podman, beside a cluster's engine."""
    # They use the Operator's driver, but not its toolkit.
    if any(part.name == DRIVER for state in ("starting", "broken") for part in host.operator.in_state(state)):
        return False
    engines = owners.of(finding)
    return len(engines) < len(host.installed) and {engine.name for engine in engines} <= {"docker", "podman"}


def suppress_during_operator_setup(host: HostState, findings: list[Finding], owners: Owners) -> list[Finding]:
    """Hide the errors that a starting or broken Operator part explains, and block fixes as it starts."""
    operator = host.operator
    starting = operator.in_state("starting")
    transient = _explained_by(host, starting) | ({"runtime-not-running"} if operator.is_installing else set())
    lasting = _explained_by(host, operator.in_state("broken"))
    findings = [finding for finding in findings if not _is_needless(host, finding)]
    symptoms = [
        finding
        for finding in findings
        if finding.rule in transient or (finding.rule in lasting and not finding.edits)
        if not _is_beyond_operator(host, finding, owners)
    ]
    # The cause lists these rules, or a report would count them as clean.
    suppressed = tuple(dict.fromkeys(finding.rule for finding in symptoms))
    causes = (operator_starting.RULE.id, operator_broken.RULE.id)
    findings = [
        dataclasses.replace(finding, explains=suppressed) if finding.rule in causes else finding
        for finding in findings
        if finding not in symptoms
    ]
    if not starting and not operator.is_installing:
        return findings
    reason = (
        "gpunode changes nothing while the GPU Operator sets this host up (see "
        f"{operator_starting.RULE.id}). Wait until the Operator has finished, and run again."
    )
    if not starting:
        reason = (
            "gpunode changes nothing while the GPU Operator is installing its toolkit. Wait a minute, and "
            "run again."
        )
    return [finding if finding.rule in _NEVER_BLOCKED else block_fix(finding, reason) for finding in findings]


def without_symptoms(findings: list[Finding], rules: Mapping[str, Rule], owners: Owners) -> list[Finding]:
    """Drop each finding that an error of the same engine, or of the whole host, explains.

    A finding with a fix of its own stays, so that no change is made without its reason.
    """

    def direct_symptoms(cause: Finding) -> list[Finding]:
        explained = rules[cause.rule].explains
        return [
            finding
            for finding in (findings if cause.severity == "error" else [])
            if not finding.edits and finding.rule != cause.rule
            if cause.rule in finding.symptom_of
            or not {finding.rule, *finding.symptom_of}.isdisjoint(explained)
            if owners.share_an_engine(cause, finding)
        ]

    def symptoms(cause: Finding) -> list[Finding]:
        return [found for symptom in direct_symptoms(cause) for found in (symptom, *symptoms(symptom))]

    def with_explains(cause: Finding) -> Finding:
        explains = dict.fromkeys([*cause.explains, *(symptom.rule for symptom in symptoms(cause))])
        return dataclasses.replace(cause, explains=tuple(explains))

    hidden = [symptom for cause in findings for symptom in direct_symptoms(cause)]
    return [with_explains(finding) for finding in findings if finding not in hidden]
