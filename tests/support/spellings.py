"""The ways in which people write one TOML file. Each takes plain text with a comment, keys and tables."""

import re

from gpunode.formats import toml
from gpunode.onhost.encoding import BYTE_ORDER_MARK


def _flat(text, statements):
    comments = "".join(re.findall(r"(?m)^#.*\n", text))
    return comments + "".join(f"{toml.dotted(key)} = {toml.literal(value)}\n" for key, value in statements)


def _tables_reversed(text):
    top, *tables = re.split(r"(?m)^(?=\[)", text)
    return top + "[unrelated]\n".join([tables[-1], "".join(reversed(tables[:-1]))])


SPELLINGS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "mixed-endings": lambda text: text.replace("\n", "\r\n", 3),
    "byte-order-mark": lambda text: BYTE_ORDER_MARK + text,
    "notepad": lambda text: BYTE_ORDER_MARK + text.replace("\n", "\r\n").rstrip(),
    "no-final-newline": str.rstrip,
    "tabs": lambda text: re.sub(r"(?m)^(?=.)", "\t", text.replace(" = ", "\t=\t")),
    "non-ascii-comment": lambda text: "# Größe, 日本語\n" + text,
    "latin-1-comment": lambda text: "# Gr\udcf6\udcdfe\n" + text,
    "single-quotes": lambda text: text.replace('"', "'"),
    "inline-tables": lambda text: _flat(text, (((key,), value) for key, value in toml.parse(text).items())),
    "dotted-keys": lambda text: _flat(text, toml.leaves(toml.parse(text))),
    "split-tables": _tables_reversed,
    "empty": lambda text: "",
    "commented-out": lambda text: re.sub(r"(?m)^(?=[^#\n])", "#", text),
}
