"""Reduction of an error to the words that are known to be harmless, since a log may quote any secret."""

import re
from typing import AbstractSet, Match

GAP = "\u2026"
MAX_CHARACTERS = 1200
# What engines, runc and the toolkit say around the symptoms that the rules list.
ORDINARY = frozenset(
    """
    a absolute add adding address after all allocate allocation already an and any applying argument as at
    auto be been binary bind build busy by cannot check code command condition configured container
    containerd could create created creating crun custom denied desc detected detection device devices did
    directory does due during engine err error exceeded exec executable exist exists exit failed failure
    file find fork format found from gathering generate get has hook hooks id in information init
    apply get handle image index modification modifying pull runtimeoptions specification type url
    initialization initialize injection inject installed invalid io is it json killed legacy lib lib64
    library load local log memory missing mode modifier modify mount mounting no not oci of on open
    operation or out path permission permitted pod prestart process read rejected request requested
    requirement resolve resource retrieve rootfs rpc run runc running runtime sandbox sbin setup shim signal
    space spec start stat status stderr stdout successfully such supported system task terminate the timed
    timeout to unable unexpected unknown unsupported usr v1 v2 var version was while with write
    """.split()  # noqa: SIM905
)
_HARMLESS = re.compile(r"\d{1,2}|nvidia(\d{1,2}|ctl)")
_WORD = re.compile(r"[^\s/.:,=<>\"'`(){}\[\]_$#-]+")
_GAPS = re.compile(f'{GAP}(?:[^A-Za-z0-9"]*{GAP})+')


def only(words: AbstractSet[str], text: str) -> str:
    """Return the end of the text on one line, with an ellipsis for each run of unknown words."""

    def shown(found: Match[str]) -> str:
        word = found.group().lower().rstrip("!?;")
        return found.group() if word in words or word in ORDINARY or _HARMLESS.fullmatch(word) else GAP

    line = " ".join(text[-8 * MAX_CHARACTERS :].split())
    return _GAPS.sub(GAP, _WORD.sub(shown, line))[-MAX_CHARACTERS:]
