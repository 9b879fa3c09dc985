"""The manual's pages and their examples."""

import re

from tests.support.project import PROJECT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (PROJECT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def text_of(page):
    return (PROJECT / page).read_text(encoding="utf-8")


def examples(page, *languages):
    return [text for language, text in BLOCK.findall(text_of(page)) if language in languages]


def run_example(page, number=0, **given):
    """The names that a page's Python example defines."""
    names = dict(given)
    exec(compile(examples(page, "python")[number], page, "exec"), names)
    return {name: value for name, value in names.items() if name not in (*given, "__builtins__")}


def first_missing_part(excerpt, output):
    """An excerpt leaves things out with `…`, and is without pyinfra's indent."""
    rest = re.sub(r"(?m)^ {4}", "", output)
    for part in excerpt.split("…\n"):
        _, found, rest = rest.partition(part)
        if not found:
            return part
    return None
