"""One module turns a file's bytes into text and back, and it loses and guesses nothing."""

import re

from hypothesis import given
from hypothesis import strategies as st

from gpunode.onhost import encoding
from tests.support.project import PROJECT

SOURCE = PROJECT / "src/gpunode"
MARK_OR_CODEC = re.compile(
    r"""(?i)\ufeff|\\ufeff|\\xef\\xbb|\\xf[ef]\\xf[ef]|codecs\.BOM|["'](latin.?1|iso.?8859.1|utf.8.sig)["']"""
)


def test_only_one_module_spells_a_byte_order_mark_or_the_wire_codec():
    spelling = {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if MARK_OR_CODEC.search(path.read_text(encoding="utf-8"))
    }
    assert spelling == {"onhost/encoding.py"}


@given(st.sampled_from([b"", b"\xef\xbb\xbf", b"\xef\xbb\xbf" * 2, b"\xff\xfe"]), st.binary())
def test_any_bytes_come_back_as_they_were(start, rest):
    text = encoding.from_wire(encoding.bytes_to_wire(start + rest))
    rejoined = encoding.mark_of(text) + encoding.without_mark(text)
    assert encoding.wire_to_bytes(encoding.to_wire(rejoined)) == start + rest


def test_snapshots_store_one_character_for_each_byte():
    assert encoding.to_wire("\ufeffé\udce9") == "\xef\xbb\xbf\xc3\xa9\xe9"


def test_a_stray_byte_is_located_and_escaped_but_never_interpreted():
    text = encoding.from_wire(encoding.bytes_to_wire(b"\xc3\xa9\r\n\xe9"))
    assert (encoding.line_not_utf_8(text), encoding.escape_stray_bytes(text)) == (2, "é\r\n\\xe9")
