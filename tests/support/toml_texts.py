"""Hypothesis strategies for one set of values, written in any of the ways that TOML allows."""

import itertools
import os
import re

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from gpunode.formats import toml
from gpunode.onhost.encoding import BYTE_ORDER_MARK

COMMENTS = ["", " café 日本", " caf\udce9", " \"it's", " [t]", " {a = 1,}", " a = 1", "\ta.b = [", " \\"]


def seeded(examples):
    """GPUNODE_EXAMPLES asks for a longer search."""
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=int(os.environ.get("GPUNODE_EXAMPLES", examples)),
        suppress_health_check=list(HealthCheck),
    )


def comments_in(text):
    return re.findall(r"#<\d+>[^\r\n]*", text)


def keeps_in_order(old, new):
    remaining = iter(new)
    return all(item in remaining for item in old)


class _Writer:
    def __init__(self, draw, comments):
        self.draw, self.comments = draw, comments
        self.numbers = itertools.count()
        self.sections = []

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def comment(self):
        return f"#<{next(self.numbers)}>{self.pick(*self.comments)}"

    def key(self, parts):
        spelled = (self.pick(toml.dotted((part,)), f'"{part}"', f"'{part}'") for part in parts)
        return self.pick(".", ".", " . ").join(spelled)

    def pair(self, key, value):
        return self.key(key) + self.pick(" = ", "=", "\t=\t") + self.value(value)

    def value(self, value):
        if isinstance(value, dict):
            flat = self.pick(False, False, True)
            items = toml.leaves(value) if flat else (((name,), one) for name, one in value.items())
            pad = self.pick("", " ")
            return "{" + pad + ", ".join(self.pair(key, one) for key, one in items) + pad + "}"
        if isinstance(value, list) and self.pick(False, True):
            return "[\n" + "".join(f"  {self.value(one)}, {self.comment()}\n" for one in value) + "]"
        if isinstance(value, str):
            return self.pick(toml.literal(value), f"'{value}'", f'"""\n{value}"""', f"'''{value}'''")
        return toml.literal(value)

    def line(self, code):
        above = self.pick("", "", "\n", self.comment() + "\n", "#a = 0\n", "  # b=0\n")
        return above + self.pick("", "  ", "\t") + code + self.pick("", "", " ", "  " + self.comment()) + "\n"

    def body(self, table, path, under):
        """The lines of one table. Those of its tables that get a header go to `sections`."""
        lines = []
        for name, value in table.items():
            key = (*path, name)
            style = self.pick("header", "header", "dotted", "inline") if isinstance(value, dict) else "inline"
            if style == "inline":
                lines.append(self.line(self.pair(key[len(under) :], value)))
            elif style == "dotted":
                lines += self.body(value, key, under)
            elif (own := self.body(value, key, key)) or self.pick(False, True):
                self.sections.append([self.line(f"[{self.key(key)}]"), *own])
        return self.draw(st.permutations(lines))


@st.composite
def texts_of(draw, table, comments=tuple(COMMENTS), extra_sections=()):
    writer = _Writer(draw, comments)
    top = writer.body(table, (), ())
    sections = draw(st.permutations([*writer.sections, *([one] for one in extra_sections)]))
    lines = "".join(itertools.chain(top, *sections, [writer.pick("", writer.comment() + "\n")])).split("\n")
    endings = itertools.cycle(writer.pick(["\n"], ["\r\n"], ["\n", "\r\n"], ["\r\n", "\n", "\n"]))
    text = "".join(line + next(endings) for line in lines[:-1])
    return writer.pick("", "", BYTE_ORDER_MARK) + writer.pick(text, text, text.rstrip("\r\n"))
