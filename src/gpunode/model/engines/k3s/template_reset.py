"""Whether a template can be handed back to k3s or RKE2 with nothing lost, and what must then be kept."""

from functools import partial

from gpunode.model.edits import Disruption, Edit, NoSafeFixError, Notice
from gpunode.model.engine import is_nvidia
from gpunode.model.engines import kubelet_cgroups
from gpunode.model.engines.containerd.embedded import with_texts
from gpunode.model.engines.k3s import template_content as content
from gpunode.model.engines.k3s import template_edits
from gpunode.model.engines.k3s.imports import DIRECTORIES
from gpunode.model.engines.k3s.state import K3sState
from gpunode.model.engines.k3s.template_edits import V2_TEMPLATE, V3_TEMPLATE, TemplateEdit
from gpunode.model.snapshot.model import Snapshot
from gpunode.onhost.encoding import BYTE_ORDER_MARK


def steps(engine: K3sState, drops_a_copy: bool) -> list[TemplateEdit]:
    """Return the edits that reset a broken template. Raise `NoSafeFixError` if they would lose anything."""
    template, path, folder = engine.template, engine.template_path, engine.settings.templates
    without_mark = TemplateEdit(path, change=partial(template_edits.replaced, BYTE_ORDER_MARK, ""))
    found = [without_mark] if engine.has_fatal_mark else []
    if content.is_snippet(template) or (drops_a_copy and engine.is_only_a_copy):
        if engine.operator_writes_template:
            raise NoSafeFixError(
                f"The GPU Operator writes {path}, and would undo a fix. In the Operator's chart, set "
                f"CONTAINERD_CONFIG in toolkit.env to {engine.path('config.toml')}."
            )
        would_wake_v2 = engine.has_file(V2_TEMPLATE) and path.endswith(V3_TEMPLATE)
        change = partial(template_edits.back_to_base, not would_wake_v2, folder=folder)
        found.append(TemplateEdit(path, change=change))
    elif twice := engine.declared_twice:
        statements = template_edits.clashing(twice, template)
        if lost := content.beyond_nvidia(statements):
            raise NoSafeFixError(
                f"Removing the duplicate tables from {path} would lose {content.named(lost)}. Move those "
                f"settings elsewhere, and remove the tables by hand before {engine.title} restarts."
            )
        if not template_edits.stand_alone(statements, template):
            raise NoSafeFixError(
                f"The duplicate tables in {path} are mixed with template actions, so gpunode cannot remove "
                f"them safely. Remove them by hand before {engine.title} restarts."
            )
        found.append(TemplateEdit(path, change=partial(template_edits.without_tables, twice, folder=folder)))
    return found


def snapshot_after(engine: K3sState, edits: list[TemplateEdit]) -> Snapshot:
    text = engine.snapshot.text(engine.template_path)
    for edit in edits:
        text = edit.apply(text)
    return with_texts(engine.snapshot, {engine.template_path: text})


def refuse_side_effects(now: K3sState, then: K3sState) -> None:
    """Raise `NoSafeFixError` if the reset would not be enough, or would change what pods depend on."""
    if hazards := then.template_hazards():
        raise NoSafeFixError(
            f"Fixing the template would not be enough: {'; '.join(hazards)}. Correct that by hand before "
            f"{now.title} restarts."
        )
    if now.template.extends_base == then.template.extends_base:
        return
    if lost := [path for path in now.imports.paths if path not in then.imports.paths]:
        raise NoSafeFixError(
            f"The template imports {', '.join(lost)}, which the base template would not import. Move those "
            "settings into a template that extends the base."
        )
    # Of several flags only the last is seen, but the cgroup that the kubelet has made shows its driver.
    has_cgroupfs = now.live is not None and kubelet_cgroups.uses_systemd(now.snapshot) is False
    if has_cgroupfs or now.options.lists("kubelet-arg", "cgroup-driver=cgroupfs"):
        raise NoSafeFixError(
            "The kubelet has cgroup-driver=cgroupfs, and no pod would start with the systemd driver of the "
            "base template. Remove cgroup-driver from kubelet-arg first."
        )
    has_cni = any(content.within_cri(key)[:1] == ("cni",) for key in now.template.values)
    if has_cni and now.options.value("flannel-backend") == "none":
        raise NoSafeFixError(
            "With flannel-backend: none, the base template would not set the CNI directories that your "
            f"template sets. Edit {now.template_path} by hand to extend the base and keep those directories."
        )
    snapshotter = now.options.value("snapshotter")
    if snapshotter not in ("", "overlayfs"):
        raise NoSafeFixError(
            f"The base would switch containerd to the snapshotter {snapshotter}, which has none of the "
            "present images. Drain the node and remove the template by hand."
        )


def handlers_to_keep(now: K3sState, then: K3sState) -> dict[str, str]:
    """Return the template's handlers that worked, and that k3s would not give with the same binary."""

    def locate(binary: str) -> str | None:
        is_trusted = now.trusts_binaries and binary.startswith("/")
        return binary if is_trusted else now.locate(binary)

    working = {
        name: found
        for name, binary in now.template.users_handlers.items()
        if is_nvidia(name) and name not in then.imports.handlers and name not in then.template.users_handlers
        if (found := locate(binary)) and found != then.handlers.get(name)
    }
    for name, binary in working.items():
        if name in then.detected and not then.imports.our_directory:
            raise NoSafeFixError(
                f'The template points the "{name}" runtime at {binary}, but {now.title} would point it at '
                f"{then.detected[name]}. Remove the one that you do not want."
            )
    return working


def default_to_keep(now: K3sState, then: K3sState) -> str | None:
    """Return the template's default runtime, if it must be set elsewhere to outlast the reset."""
    given, settings = now.template.fixed_default, now.settings
    named = [name for key, name in now.template.values.items() if key[-1] == "default_runtime_name"]
    if not given and now.live and now.live.default in named:
        given = now.live.default  # containerd 2 also reads some tables of another version.
    if not given or given == then.default_handler or then.imports.default:
        return None
    if is_nvidia(given):
        is_going = settings.default_runtime is False and settings.fixes("default-runtime-unwanted")
        return None if is_going else given
    if settings.default_runtime and is_nvidia(then.default_handler):
        return None
    raise NoSafeFixError(
        f"The template makes {given} the default, and default-runtime names {then.default_handler}. "
        "Remove the one that you do not want."
    )


def default_notice(now: K3sState, then: K3sState) -> list[Edit]:
    text = (
        f"The template ignored default-runtime. Without the template, {then.default_handler} is the default."
    )
    return [Notice(text)] if then.default_handler not in (now.default_handler, "runc") else []


def drop_in_notice(now: K3sState, then: K3sState) -> list[Edit]:
    if now.template.extends_base or not then.template.extends_base:
        return []
    there = now.snapshot.glob(then.path(f"{DIRECTORIES[then.template.version]}/*.toml"))
    idle = ", ".join(path for path in there if path not in now.imports.paths)
    return [Notice(f"The template ignored {idle}, which the base may import.")] if idle else []


def impact_of_switch(now: K3sState, then: K3sState) -> list[Edit]:
    """Return the impact of going to or from the base. A kubelet restarts pods for a new cgroup driver."""
    is_off_base = content.is_unlike_the_base(now.template) and content.is_unlike_the_base(now.rendered)
    if is_off_base == content.is_unlike_the_base(then.template):
        return []
    # Pods from before the template only get back what they were started with.
    since = (now.snapshot.changed_at(now.template_path) or 0) if is_off_base else 0
    pods = tuple(pod.name for pod in now.workloads if (pod.started or 0) > since)
    cause = (
        f"Switching {'to' if is_off_base else 'from'} the base template of {now.title} may change the "
        "cgroup driver and the network directories of running containers, which restarts them"
    )
    return [Disruption(now.unit_name, cause, pods)] if pods else []
