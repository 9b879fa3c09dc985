import re
from collections.abc import Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.engine import CRI_TABLES
from gpunode.model.engines.k3s import template_content as content
from gpunode.model.engines.k3s.family import TEMPLATE_RULE, K3sFamily
from gpunode.model.engines.k3s.statements import COMPUTED
from gpunode.model.engines.k3s.template_edits import TemplateEdit, replaced
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, NotCheckedError, Rule

EXTEND = 'Replace the text of the template with {{ template "base" . }} and the tables that you add.'
NO_START = "At the next restart, containerd does not start and no new pod runs."
NO_NETWORK = "On this template, pods may get no network and no images, and the node goes NotReady."


def _is_unloaded(engine: K3sFamily) -> bool:
    """Return whether the template awaits a restart. If its text is already rendered, it was only touched."""
    text, rendered = engine.template.text.strip(), engine.snapshot.text(engine.path("config.toml")) or ""
    return engine.template_path in engine.waiting_inputs and not (text and text in rendered)


def _reset_template(engine: K3sFamily, drops_a_copy: bool = False) -> list[Edit]:
    reset = engine.reset_template(drops_a_copy)
    # The running engine cannot have loaded a template that would stop it, or that is newer than its start.
    if engine.live and (engine.template_hazards() or _is_unloaded(engine)):
        return reset.edits
    handlers = {name: "" for name in reset.then.handlers if name in engine.wanted_handlers}
    return [*reset.edits, *reset.then.activate(handlers, reset.default)]


def _repoint(engine: K3sFamily, old: str, new: str) -> list[Edit]:
    if engine.operator_writes_template:
        raise NoSafeFixError(
            f"The GPU Operator writes {engine.template_path}, so gpunode does not edit it. In the "
            f"Operator's chart, set CONTAINERD_CONFIG in toolkit.env to {engine.path('config.toml')}."
        )
    if engine.snapshot.live and engine.snapshot.changed_at(new) is None:
        raise NoSafeFixError(
            f"gpunode cannot use {new} instead, because it does not exist either. Correct the path in "
            f"{engine.template_path} by hand."
        )
    return [TemplateEdit(engine.template_path, change=partial(replaced, old, new)), *engine.activate({})]


def _stops_containerd(engine: K3sFamily) -> Iterator[Fault]:
    path = engine.template_path
    if twice := engine.declared_twice:
        tables = " and ".join(f"[{toml.dotted(key)}]" for key in twice).replace(COMPUTED, "*")
        directory = engine.imports.our_directory
        yield Fault(
            f"{path} declares {tables}, which {engine.title} will declare again at its next start.",
            f"Remove those tables before {engine.title} restarts."
            + (f" If you need their settings, put them in a file in {directory}." if directory else ""),
            partial(_reset_template, engine),
            breaks=NO_START,
        )
    elif (hazards := engine.template_hazards()) and not content.is_snippet(engine.template):
        yield Fault(
            f"{engine.title} will fail at its next start: {'; '.join(hazards)}.",
            f"Correct that before {engine.title} restarts.",
            partial(_reset_template, engine) if engine.has_fatal_mark else None,
            breaks=NO_START,
        )
    elif error := engine.last_rendering_error:
        yield Fault(
            f"containerd cannot load the file that {engine.title} rendered from {path}. {error}.",
            f"Correct the part of the template that produces that line, and restart {engine.unit_name}.",
            breaks="containerd does not start, so no new pod runs.",
        )


def _replaces_the_base(engine: K3sFamily) -> Iterator[Fault]:
    template, path, name = engine.template, engine.template_path, engine.title
    own = content.named(content.beyond_nvidia(template.statements, engine.options.data_dir))
    lost = f"the registries, pause image, network directories and cgroup driver that {name} would set"
    if engine.operator_writes_template:
        yield Fault(
            f"The GPU Operator writes {path} as plain TOML, so containerd loses {lost}.",
            f"In the Operator's chart, set CONTAINERD_CONFIG in toolkit.env to {engine.path('config.toml')}. "
            + (f"Then keep {own} from the template. {EXTEND}" if own else "Then remove the template."),
            severity="warning",
            breaks=f"Changes to the settings of {name}, and its upgrades, do not reach containerd.",
        )
    elif content.is_snippet(template):
        holds = "only nvidia's settings" if template.statements else "no setting"
        yield Fault(
            f"{path} replaces the whole containerd config, but holds {holds}. It lacks {lost}.",
            f"Go back to the base template of {name}, and keep the NVIDIA runtimes and the default runtime.",
            partial(_reset_template, engine),
            breaks=NO_NETWORK,
        )
    elif content.is_snippet_with_cgroup_driver(template):
        yield Fault(
            f"{path} replaces the whole containerd config, but holds only nvidia's settings and a cgroup "
            f"driver. It lacks {lost}.",
            f"{EXTEND} The settings to keep are {own}.",
            breaks=NO_NETWORK,
        )
    elif not template.has_actions:
        kind = f"a copy of what {name} once rendered" if content.is_frozen(template) else "plain TOML"
        is_copy = engine.is_only_a_copy
        yield Fault(
            f"{path} is {kind}, so upgrades and changes to config.yaml or registries.yaml do not reach "
            "containerd.",
            "Remove the template. Apart from the nvidia settings, it holds only default values."
            if is_copy
            else EXTEND + (f" The settings to keep are {own}." if own else ""),
            partial(_reset_template, engine, drops_a_copy=True) if is_copy else None,
            severity="warning",
            on_request=True,
            breaks=f"Nothing now. Changes to the settings of {name} do not reach containerd.",
        )
    elif not template.extends_base:
        missed = ["what upgrades add"]
        missed += [] if template.lists_detected else [f"the runtimes that {name} detects"]
        missed += [] if template.follows_default_runtime else ["default-runtime"]
        evidence = f"{path} replaces the whole base template, so containerd misses {' and '.join(missed)}."
        breaks = "Nothing now. What a later release adds to its base does not reach containerd."
        yield Fault(evidence, EXTEND, severity="advice", breaks=breaks)


def _names_one_release(engine: K3sFamily) -> Iterator[Fault]:
    if engine.is_only_a_copy and TEMPLATE_RULE in engine.settings.fix:
        return  # The whole file goes.
    current = f"{engine.options.data_dir}/{engine.current_binaries}"
    values = " ".join(map(str, engine.template.values.values()))
    for directory in dict.fromkeys(re.findall(content.HASHED_DIRECTORY, values)):
        is_gone = engine.snapshot.live and engine.snapshot.change_times.get(directory, 0) is None
        yield Fault(
            f"{engine.template_path} names {directory}, which belongs to one release and "
            + ("is gone." if is_gone else "will disappear with an upgrade."),
            f"Use {current} instead, which stays valid across upgrades.",
            partial(_repoint, engine, directory, current),
            severity="error" if is_gone else "warning",
            on_request=not is_gone,
            breaks="Pods that need a program from that directory, such as a network plugin, do not start."
            if is_gone
            else "Nothing now. After an upgrade, pods that need a program from that directory do not start.",
        )


def _ineffective_settings(engine: K3sFamily) -> Iterator[Fault]:
    template, path = engine.template, engine.template_path
    keys = [key for statement in template.statements for key in statement.values or ()]
    table = CRI_TABLES[min(template.version, 3)]
    foreign = [key for key in keys if content.within_cri(key)[:1] == ("containerd",) and key[:2] != table]
    if foreign and not content.is_snippet(template) and template.version > 1:
        yield Fault(
            f"{path} renders config version {template.version}, but has {content.named(foreign)} "
            f"under [{toml.dotted(foreign[0][:2])}].",
            f"Move those settings under [{toml.dotted(table)}]. containerd reads only one of the two tables.",
            severity="warning",
            breaks="The settings in one of the two tables have no effect.",
        )
    after_base = [stmt for stmt in template.statements if stmt.lines.start >= (template.base_line or 0)]
    loose = [key for stmt in after_base if not stmt.table for key in stmt.values or () if key != ("version",)]
    if template.extends_base and loose:
        yield Fault(
            f"{path} sets {content.named(loose)} straight after the base template, so those keys land in "
            "the last table of the base.",
            "Move each top-level key above the base template, and each other key under its own table header.",
            severity="warning",
            breaks="Those settings have no effect where they stand.",
        )
    if content.loop_lacks_cgroup_driver(template):
        yield Fault(
            f"{path} gives SystemdCgroup to runc, but not to the runtimes that {engine.title} detects.",
            f"{content.CGROUP_REMEDY}. Then restart {engine.unit_name}, and recreate the GPU pods.",
            severity="warning",
            breaks="GPU pods get another cgroup driver than the kubelet's, and may be killed for it.",
        )
    if replacing := engine.imports.replacing_file:
        yield Fault(
            f"containerd 1.x takes the CRI settings of {replacing} in place of the rendered ones.",
            f"Move its tables into {path}.",
            severity="warning",
            breaks=f"containerd loses the registry, runtime and network settings of {engine.title}.",
        )


def _has_wrong_types(engine: K3sFamily) -> Iterator[Fault]:
    for path, keys in engine.quoted_booleans.items():
        only_options = all("options" in key for key in keys)
        yield Fault(
            f"{path} has a string where containerd wants true or false: {content.named(keys)}.",
            f"Remove the quotes, and then restart {engine.unit_name}.",
            breaks="Pods that use that runtime fail to start." if only_options else NO_START,
        )


def check(host: HostState) -> Iterator[Fault]:
    doubts: list[str] = []
    for engine in host.engines_of(K3sFamily):
        yield from _stops_containerd(engine)
        yield from _has_wrong_types(engine)
        yield from _replaces_the_base(engine)
        yield from _names_one_release(engine)
        yield from _ineffective_settings(engine)
        doubts += [] if engine.template_hazards() else engine.doubts
    if doubts:
        raise NotCheckedError("; ".join(doubts))


RULE = Rule(
    id=TEMPLATE_RULE,
    severity="error",
    meaning="A k3s or RKE2 template declares a table twice, drops what the base would set, "
    "or is a frozen copy.",
    breaks="At the next restart containerd does not start, or the node goes NotReady without its network.",
    sign='`agent/etc/containerd` in the data directory has a `.tmpl` file that lacks `{{ template "base" . '
    "}}`, or adds an nvidia table to it. `agent/containerd/containerd.log` has the error.",
    remedy="Extend the base and add only new tables. k3s and RKE2 detect the toolkit themselves, and "
    "`default-runtime: nvidia` makes it the default.",
    avoid="Copying the rendered `config.toml` to the template's name, which freezes one release's paths; or "
    "deleting a template that also holds registry settings.",
    symptoms=(
        "keys cannot contain { character",
        "template: compiled_template*can't evaluate field",
        "can't evaluate field SystemdCgroup",
        "failed to load TOML*/var/lib/rancher",
        "containerd*toml: table * already exists",
        "failed to load TOML*duplicated tables",
    ),
    vague_symptoms=(
        "toml: table * already exists",
        "toml*duplicated tables",
        "Waiting for API server to become available",
        "cni plugin not initialized",
    ),
    hints=("toml.tmpl", "/var/lib/rancher", "k3s", "rke2"),
    fixed="where safe",
    check=check,
    explains=("runtime-not-running",),
    parts=("runtime",),
)
