from collections.abc import Iterator
from functools import partial

from gpunode.formats import templates
from gpunode.model.edits import Edit, ReloadSystemd, SetText
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.engines.k3s.imports import OUR_DEFAULT
from gpunode.model.engines.k3s.template_edits import handlers_block, parse_template
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.recognition import own_text
from gpunode.rules.driver.persistence_off_timeout import NVIDIA_SMI, SERVICE, UNIT_FILE
from gpunode.rules.rule import Fault, NotCheckedError, Rule


def _is_outdated(host: HostState, name: str, path: str, text: str) -> bool:
    """Return whether gpunode's file is there, and is not what the user's template gives."""
    if not templates.is_replaced(name, host.settings.templates) or host.snapshot.file(path).link:
        return False
    return own_text(host.snapshot, path, text) not in (None, text)


def _of_k3s(host: HostState, engine: K3sFamily) -> Iterator[tuple[str, Edit]]:
    folder, wanted, drop_in = host.settings.templates, host.settings.default_runtime, engine.options.drop_in
    # Where the default runtime is about to change, that fix writes these two.
    if wanted in (None, engine.defaults_to_toolkit):
        handler = dict(engine.options.places("default-runtime")).get(drop_in, "")
        text = templates.render("k3s-default-runtime.yaml", folder, handler=handler)
        if _is_outdated(host, "k3s-default-runtime.yaml", drop_in, text):
            yield drop_in, SetText(drop_in, text)
        path, text = (
            f"{engine.imports.our_directory}/{OUR_DEFAULT}",
            engine.imports.text(engine.imports.default),
        )
        if path in engine.imports.paths and _is_outdated(host, "k3s-drop-in.toml", path, text):
            yield path, SetText(path, text)
    if engine.template.our_handlers and templates.is_replaced("k3s-handlers.tmpl", folder):
        path, block = engine.template_path, handlers_block({}, engine.template, folder)
        if parse_template(path, own_text(host.snapshot, path, block)).our_text.replace("\r\n", "\n") != block:
            yield path, engine.handlers_edit({})


def _fault(host: HostState, path: str, edits: list[Edit], engine: K3sFamily | None = None) -> Fault:
    if host.snapshot.is_saved:
        raise NotCheckedError("a saved snapshot does not hold the masked text of your templates")
    return Fault(
        f"{path}, which gpunode wrote, does not match your template in {host.settings.templates}.",
        "Rewrite the file from your template.",
        partial(_fix, edits, engine),
    )


def _fix(edits: list[Edit], engine: K3sFamily | None) -> list[Edit]:
    return [*edits, *(engine.activate({}) if engine else [])]


def check(host: HostState) -> Iterator[Fault]:
    folder = host.settings.templates
    if folder is None:
        return
    for engine in host.engines_of(K3sFamily):
        for path, edit in _of_k3s(host, engine):
            yield _fault(host, path, [edit], engine)
    # Only the unit itself tells whether persistence was off before it.
    render = partial(templates.render, SERVICE, folder, nvidia_smi=NVIDIA_SMI)
    texts = {turns_off: render(turns_off=turns_off) for turns_off in (False, True)}
    if all(_is_outdated(host, SERVICE, UNIT_FILE, text) for text in texts.values()):
        text = texts["\nExecStop=" in (host.snapshot.text(UNIT_FILE) or "")]
        reload = [ReloadSystemd()] if host.snapshot.live else []
        yield _fault(host, UNIT_FILE, [SetText(UNIT_FILE, text), *reload])


RULE = Rule(
    id="template-changed",
    severity="warning",
    meaning="A file that gpunode wrote no longer matches its template in `gpu_templates`.",
    breaks="The host does not have your change to the template.",
    sign="`gpunode plan` shows the lines that differ.",
    remedy="Run `gpunode apply`.",
    fixed="yes",
    check=check,
    parts=("runtime", "devices"),
)
