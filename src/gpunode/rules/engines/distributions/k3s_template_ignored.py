from collections.abc import Iterator

from gpunode.errors import FileError
from gpunode.formats import toml
from gpunode.model.engines.k3s import template_content as content
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.engines.k3s.template import Template
from gpunode.model.engines.k3s.template_edits import V2_TEMPLATE, V3_TEMPLATE, parse_template
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def _settings(template: Template) -> dict[toml.Key, toml.Key]:
    """Index the template's keys by their name within the plugin's table, which both dialects share."""
    keys = (key for stmt in template.statements for key in stmt.values or () if key != ("version",))
    return {key[2:] if key[0] == "plugins" else key: key for key in keys}


def _lost_settings(engine: K3sFamily, path: str) -> str:
    """Name the settings that only the ignored template at `path` holds."""
    try:
        ignored = parse_template(path, engine.snapshot.text(path))
    except FileError:
        return "whatever it holds, which gpunode could not read"
    in_force = {*_settings(engine.template)}
    if ignored.fixed_default == engine.default_handler:
        in_force.add(("containerd", "default_runtime_name"))
    given = [("containerd", "runtimes", name) for name in ("runc", *engine.handlers)]
    return content.named(
        key
        for short, key in _settings(ignored).items()
        if short not in in_force
        and not (short[:3] in given and content.is_nvidia_setting(key, ignored.values.get(key)))
    )


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines_of(K3sFamily):
        if not engine.has_file(V3_TEMPLATE):
            continue
        v2, v3 = engine.path(V2_TEMPLATE), engine.path(V3_TEMPLATE)
        if engine.template_path == v2:
            lost = _lost_settings(engine, v3)
            yield Fault(
                f"{engine.title} {engine.release.version} does not read {v3}"
                + (f", so it lacks {lost}." if lost else ".")
                + f" From 1.31.6 and 1.32.2 it reads that file, and no longer {V2_TEMPLATE}.",
                f"Put the settings that you need in {v2}, in config version 2, and keep both templates in "
                "sync.",
                severity="warning" if lost else "advice",
                breaks=None
                if lost
                else f"Nothing now. After that upgrade, {V3_TEMPLATE} is used instead of {V2_TEMPLATE}.",
            )
        elif engine.has_file(V2_TEMPLATE) and (lost := _lost_settings(engine, v2)):
            yield Fault(
                f"{v3} hides {V2_TEMPLATE}, so {engine.title} lacks {lost}.",
                f"Move the settings that you need into {V3_TEMPLATE}, in config version 3, and remove "
                f"{V2_TEMPLATE}. gpunode does not move them, because settings that are ignored now would "
                "take effect.",
            )


RULE = Rule(
    id="k3s-template-ignored",
    severity="warning",
    meaning="k3s or RKE2 does not read a template: a v3 file hides the v2 one, "
    "or the release is too old for it.",
    breaks="The settings in that template have no effect.",
    sign="`agent/etc/containerd` has `config-v3.toml.tmpl`, and the rendered `config.toml` lacks what one "
    "of the templates says.",
    remedy="Keep one template: the v3 one from 1.31.6 and 1.32.2, the v2 one before.",
    avoid="Renaming one to the other: their tables have different names.",
    symptoms=('no runtime for "nvidia" is configured',),
    hints=("config-v3.toml.tmpl",),
    check=check,
    parts=("runtime",),
)
