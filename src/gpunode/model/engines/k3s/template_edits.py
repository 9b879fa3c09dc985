"""Changes to a template. Each reads the text that the one before it left, so a plan may hold several."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from gpunode.errors import BadFileError
from gpunode.formats import blocks, limits, templates, toml
from gpunode.model.edits import SetText
from gpunode.model.engines.k3s.statements import Statement
from gpunode.model.engines.k3s.template import Template
from gpunode.model.engines.k3s.template_content import GENERATED
from gpunode.onhost.encoding import without_mark

V2_TEMPLATE, V3_TEMPLATE = "config.toml.tmpl", "config-v3.toml.tmpl"


def parse_template(path: str, text: str | None) -> Template:
    """Parse a template. With no file, k3s renders its base."""
    text = templates.render("k3s-base.tmpl") if text is None else text
    return Template.parse(text, base_version=3 if path.endswith(V3_TEMPLATE) else 2)


@dataclass(frozen=True)
class TemplateEdit(SetText):
    """An edit that computes a template's new text from the text that it then has."""

    text: None = None
    change: Callable[[Template], str | None] = dataclasses.field(kw_only=True, compare=False)
    folder: str | None = None  # Of the user's templates, for a file that is yet to be made.

    def apply(self, text: str | None) -> str | None:
        seed = templates.render("k3s-base.tmpl", self.folder)
        template = parse_template(self.path, seed if text is None else text)
        changed = self.change(template)
        if changed == template.text:
            return text
        limits.check_growth(changed or "")
        parse_template(self.path, changed)
        return changed


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _lines(template: Template) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", template.text)


def with_handlers(binaries: Mapping[str, str], template: Template, folder: str | None = None) -> str:
    return blocks.put(template.text, handlers_block(binaries, template, folder))


def handlers_block(binaries: Mapping[str, str], template: Template, folder: str | None) -> str:
    body = templates.render(
        "k3s-handlers.tmpl",
        folder,
        handlers=dict(sorted({**template.our_handlers, **binaries}.items())),
        runtimes=template.runtimes_key,
        guarded=template.lists_detected,
        systemd_cgroup=template.systemd_cgroup,
    )
    return body if body.endswith("\n") or not body else body + "\n"


def with_value(key: toml.Key, value: str, template: Template) -> str:
    """Return the template with a value set in the user's text, where the key may end in any case."""
    lines, newline = _lines(template), _newline(template.text)
    literal = toml.inert_literal(value)
    beside = (written for written in template.values if written[:-1] == key[:-1])
    spelled = next((written for written in beside if written[-1].lower() == key[-1].lower()), key)
    statements = template.statements
    holder = next((statement for statement in statements if spelled in (statement.values or {})), None)
    header = next((found for found in statements if found.values is None and found.table == key[:-1]), None)
    if holder:
        pattern = rf"""({re.escape(spelled[-1])}["']?\s*=\s*)(?:"[^"\n]*"|'[^'\n]*')"""
        for line in holder.lines:
            lines[line] = re.sub(pattern, lambda found: found[1] + literal, lines[line], count=1)
    else:
        place = header.lines.stop if header else len(lines)
        gap = "" if not place or lines[place - 1].endswith("\n") else newline
        opening = "" if header else f"[{toml.dotted(key[:-1])}]{newline}"
        lines.insert(place, f"{gap}{opening}  {key[-1]} = {literal}{newline}")
    text = "".join(lines)
    is_inline = not (holder or header) and any(key[:-1] in found.declares for found in statements)
    if is_inline or Template.parse(text, template.base_version).values != {**template.values, spelled: value}:
        raise BadFileError(f"{toml.dotted(key)} cannot be set safely; set it to {literal} by hand")
    return text


def with_runcs_driver(handler: str, template: Template) -> str:
    """Add SystemdCgroup to the template's text, if the options lack it and their header always renders."""
    options = (*template.runtimes_key, handler, "options")
    headers = (statement for statement in template.statements if statement.values is None)
    header = next((header for header in headers if header.table == options), None)
    has_key = any(key[:-1] == options and key[-1].lower() == "systemdcgroup" for key in template.values)
    if header is None or header.in_block or has_key:
        return template.text
    lines, newline = _lines(template), _newline(template.text)
    lines.insert(header.lines.stop, f"  SystemdCgroup = {template.systemd_cgroup}{newline}")
    return "".join(lines)


def replaced(old: str, new: str, template: Template) -> str:
    return template.text.replace(old, new)


def clashing(twice: Collection[toml.Key], template: Template) -> list[Statement]:
    """Return the statements that must go with these tables: their contents, and the rest of any handler."""
    depth = len(template.runtimes_key) + 1
    handlers = {key[:depth] for key in twice if len(key) >= depth}
    return [
        statement
        for statement in template.statements
        if not statement.is_guarded
        if statement.table in twice
        or any(key in twice or key[:depth] in handlers for key in statement.declares + statement.keys)
    ]


def stand_alone(statements: list[Statement], template: Template) -> bool:
    """Return whether the statements' lines can go without taking a part of an action or a block along."""
    lines = _lines(template)
    text = "".join(lines[number] for statement in statements for number in statement.lines)
    has_actions = re.search(r"\{\{|\*/", re.sub(r"\{\{ *\$?\.\w+ *\}\}", "", text))
    return not has_actions and not any(statement.in_block for statement in statements)


def _without(statements: list[Statement], template: Template) -> list[str]:
    gone = {line for statement in statements for line in statement.lines}
    return [line for number, line in enumerate(_lines(template)) if number not in gone]


def without_tables(twice: Collection[toml.Key], template: Template, folder: str | None = None) -> str:
    text = "".join(_without(clashing(twice, template), template))
    rest = Template.parse(text, template.base_version)
    return with_handlers({}, rest, folder) if template.lacks_guards else text


def back_to_base(may_go: bool, template: Template, folder: str | None = None) -> str | None:
    """Return the template without any setting. Comments and our block stay, and with them the file."""
    if template.extends_base:
        return template.text
    kept = (without_mark(line) for line in _without(template.statements, template))
    rest = "".join(line for line in kept if line.strip() and not GENERATED.match(line))
    if may_go and not rest:
        return None
    base = templates.render("k3s-base.tmpl").replace("\n", _newline(template.text))
    result = Template.parse(base + rest, template.base_version)
    return with_handlers(template.our_handlers, result, folder) if template.our_text else result.text
