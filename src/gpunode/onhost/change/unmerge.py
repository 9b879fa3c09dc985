"""Takes gpunode's change out of a file that someone else has edited since."""

import difflib
import itertools
import re
from typing import Iterator, List, Optional, Sequence, Tuple

from ..system import states

Hunk = Tuple[int, int, List[bytes]]  # Which old lines give way to which new ones.

MOST_HUNKS = 12
# Lines that mean the same without those before them: they hold only comments, or begin a table.
_STANDS_ALONE = re.compile(rb"(?:[ \t]*(?:#.*)?\r?\n)*(?:[ \t]*\[|\Z)")


def _patched(old: List[bytes], hunks: Sequence[Hunk]) -> bytes:
    lines = list(old)
    for start, end, new in reversed(hunks):
        lines[start:end] = new
    return b"".join(lines)


def _divisions(old: List[bytes], new: List[bytes]) -> Iterator[Tuple[List[Hunk], List[Hunk]]]:
    """Yield each way to share the differences between gpunode and others."""
    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    hunks = [(start, end, new[first:last]) for tag, start, end, first, last in opcodes if tag != "equal"]
    if not 0 < len(hunks) <= MOST_HUNKS:
        return
    start, end, lines = hunks[-1]
    # Both may have appended to the file, which makes one hunk.
    cuts = range(1, len(lines)) if end == len(old) else range(0)
    cut_off = [(lines[:cut], lines[cut:]) for cut in cuts if _STANDS_ALONE.match(b"".join(lines[cut:]))]
    for choice in itertools.product((True, False), repeat=len(hunks)):
        ours = list(itertools.compress(hunks, choice))
        theirs = [hunk for hunk in hunks if hunk not in ours]
        yield ours, theirs
        for head, tail in cut_off if choice[-1] else []:
            yield [*ours[:-1], (start, end, head)], [*theirs, (end, end, tail)]


def without_change(before: bytes, after: str, now: bytes) -> Optional[bytes]:
    """Return `now` less the change from `before` to the state `after`, or None if the edits touch.

    The journal has only a hash of what gpunode wrote. Its lines are those that give that hash.
    """
    old = before.splitlines(True)
    for ours, theirs in _divisions(old, now.splitlines(True)):
        if states.of_content(_patched(old, ours)) == after:
            return _patched(old, theirs)
    return None
