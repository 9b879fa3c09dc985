"""Finds the faults that a revert brings back. It needs no record of what the run fixed."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatch

from gpunode.model.access import methods
from gpunode.model.host_state import HostState
from gpunode.onhost.system.sysctl import path_of
from gpunode.plan.plan import Plan
from gpunode.rules.diagnose import diagnose
from gpunode.rules.registry import host_rules
from gpunode.rules.rule import Finding

# The rules check the restored files. What is not a file cannot be shown to them ahead of time, so
# this gives the rule whose fix makes each such change. The first match counts.
FIXES_OF = {
    "/dev/nvidia-modeset": None,  # Compute does without it.
    "/dev/nvidia-uvm*": "uvm-device-nodes-missing",
    "/dev/nvidia-caps/*": "mig-device-nodes-missing",
    "/dev/nvidia*": "device-nodes-missing",
    "/dev/char/*": "dev-char-symlinks-missing",
    "/proc/sys/fs/inotify/*": "inotify-limit-reached",
    "/proc/sys/*": "security-policy-blocks-devices",
    "/sys/fs/selinux/*": "security-policy-blocks-devices",
    "nvidia[-_]uvm": "uvm-device-nodes-missing",
    "nvidia": "kernel-module-not-loaded",
    "/etc/modules-load.d/*nvlink*": "fabric-manager-not-running",
    "/etc/modules-load.d/*": "kernel-module-not-loaded",
    "*nvidia-fabricmanager*": "fabric-manager-not-running",
    "*persistence*": "persistence-off-timeout",
    "*gpunode-device*": "device-nodes-not-persistent",
}
# These compare the files with the running engine, which the revert restarts, or with a setting.
NOT_RELAPSES = {"runtime-restart-pending", "crio-reload-not-effective", "toolkit-config-differs"}


def _findings(host: HostState, in_kind_node: bool) -> list[Finding]:
    without_fixes = HostState(host.snapshot, host.settings.model_copy(update={"only": ()}))
    found = diagnose(without_fixes, in_kind_node=in_kind_node).findings
    return [finding for finding in found if finding.severity != "advice" and finding.rule not in NOT_RELAPSES]


def _in_files(plan: Plan, then: HostState, in_kind_node: bool) -> Iterator[Finding]:
    present = _findings(plan.host, in_kind_node)
    later = _findings(then, in_kind_node)
    # A fault that is there now may be worded differently afterwards, as when its line moves.
    more = Counter((finding.rule, finding.severity) for finding in later)
    more.subtract((finding.rule, finding.severity) for finding in present)
    known = {(finding.rule, finding.severity, finding.evidence) for finding in present}
    for finding in later:
        is_known = (finding.rule, finding.severity, finding.evidence) in known
        if more[finding.rule, finding.severity] > 0 and not is_known:
            yield finding


def _sysctls(plan: Plan) -> Iterator[str]:
    """Yield the paths of the sysctls whose line goes from a file."""
    for change in plan.files.values():
        if change.path.startswith("/etc/sysctl."):
            lines = set((change.before or "").splitlines()) - set((change.after or "").splitlines())
            yield from (path_of(line.partition("=")[0].strip()) for line in sorted(lines) if "=" in line)


def _beside_files(plan: Plan) -> Iterator[Finding]:
    removed = [path for path, change in plan.files.items() if change.after is None and not change.link]
    removed += [path for path in _sysctls(plan) if path not in plan.kernel_values]
    undone: dict[str, list[str]] = {}
    kinds = [kind for name, kind in plan.changes.kinds.items() if name not in ("files", "starts")]
    subjects = [line.subject for kind in kinds for line in kind.describe(plan)]
    for name in [*subjects, *removed]:
        if rule_id := next((rule for pattern, rule in FIXES_OF.items() if fnmatch(name, pattern)), None):
            undone.setdefault(rule_id, []).append(name)
    # A host's own driver makes its nodes again at boot, and so do older units that the revert starts.
    if plan.starts or not (plan.host.driver and plan.host.driver.devices.root):
        undone.pop("device-nodes-not-persistent", None)
    for rule_id, names in undone.items():
        rule = host_rules()[rule_id]
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        # A file alone matters only from the next boot.
        is_now = names[0] not in removed
        when = "" if is_now else ", with effect from the next boot"
        evidence = f"The revert undoes the fix for this fault ({names[0]}{more}){when}."
        yield Finding(rule_id, rule.severity if is_now else "warning", evidence, "", breaks=rule.breaks)


def of(plan: Plan, then: HostState, in_kind_node: bool) -> list[Finding]:
    """List the faults that `then`, the host after this revert, has again. Errors come first."""
    found = list(_in_files(plan, then, in_kind_node)) if plan.files else []
    seen = {finding.rule for finding in found}
    found += [finding for finding in _beside_files(plan) if finding.rule not in seen]
    return sorted(found, key=lambda finding: finding.severity != "error")


def sentence(relapse: Finding) -> str:
    is_error = relapse.severity == "error"
    opening = "GPU pods and containers will fail again" if is_error else "A fault comes back"
    return f"{opening} ({relapse.rule}). {relapse.breaks} {relapse.evidence}"


def methods_broken(relapses: list[Finding]) -> set[str]:
    """Return the access methods that the files still allow, but that these faults break."""
    errors = [host_rules()[finding.rule] for finding in relapses if finding.severity == "error"]
    broken = {methods.CDI for rule in errors if rule.id.startswith("cdi-")}
    if any("runtime" not in rule.parts and rule.id != "device-list-strategy-mismatch" for rule in errors):
        broken.add(methods.ANY)
    return broken
