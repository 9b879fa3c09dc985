"""A run as Markdown for a merge request, with the diffs folded. GitHub and GitLab read it alike."""

import dataclasses
import re
from collections.abc import Iterator

from gpunode.formats.terminal import printable
from gpunode.report.model import RunReport
from gpunode.report.render import run as run_text
from gpunode.report.render.blocks import Item
from gpunode.report.wording import counted

# A command in backticks, or a word without the punctuation around it.
_WORD = re.compile(r"""`([^`]+)`|([("']*)(\S+?)([.,;:)"']*)(?=\s|$)""")
# Any other word could be markup, a link, an emoji, or a mention that notifies someone.
_PLAIN = re.compile(r"(?!www\.)[A-Za-z0-9]+(?:[-'.][A-Za-z0-9]+)*")


def page(run: RunReport) -> str:
    parts = [f"## gpunode {_prose(run.command)}"]
    if run.error:
        parts.append(f"**The run failed:** {_prose(run.error)}")
    if run.hosts:
        style = dataclasses.replace(run.style, shows_own_files=True)
        outline = run_text.outline(run.hosts, run.view, style)
        parts.append(f"**{_prose(outline.verdict[0])}**")
        for section in outline.sections:
            parts += [f"### On {_prose(section.hosts)}", "\n".join(_items(section.items))]
        parts += [_prose(line) for line, _ in outline.closing]
    return "\n\n".join(parts) + "\n"


def _items(items: list[Item]) -> Iterator[str]:
    for item in items:
        indent = "  " * item.depth
        yield f"{indent}- {_prose(item.text)}"
        if item.diff:
            fence = _fence("\n".join(item.diff), 3)
            body = [f"{fence}diff", *(printable(line.removesuffix("\r")) for line in item.diff), fence]
            changed = counted(sum(line[0] in "+-" for line in item.diff), "line")
            folded = [f"<details><summary>Diff of {changed}</summary>", "", *body, "", "</details>", ""]
            yield from (f"{indent}  {line}" if line else "" for line in folded)


def _fence(text: str, shortest: int) -> str:
    """Return more backticks than the text has in a row."""
    return "`" * max([shortest, *(len(row) + 1 for row in re.findall("`+", text))])


def _code(text: str) -> str:
    padded = f" {text} " if "`" in text else text
    return f"{_fence(text, 1)}{padded}{_fence(text, 1)}"


def _prose(text: str) -> str:
    """Return the text on one line, with each word that is not plain as code, so that all of it stays text."""

    def word(found: re.Match[str]) -> str:
        if found[1]:
            return _code(found[1])
        return found[2] + (found[3] if _PLAIN.fullmatch(found[3]) else _code(found[3])) + found[4]

    return _WORD.sub(word, printable(" ".join(text.split())))
