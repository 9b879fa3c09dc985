"""The last filter on a reply, for what came from a user's file by another route than as that file.

A daemon or a validator may quote a value that was masked, and a flag or a line of modprobe.d may hold one.
"""

import contextlib
import errno
import itertools
import os
import re
from functools import partial
from typing import Any, Callable, Dict, Iterable, List, Tuple

from .collect.reader import Reader
from .encoding import bytes_to_wire, from_wire
from .failure import Failure
from .redact import allow_list, known_words
from .redact.masking import STARS, mask, shown_value
from .redact.text import ascii_pattern
from .system.tree import Tree
from .system.unit_files import command_of, files_of, named_in

# The keys of a reply under which another program's words stand.
FREE_TEXT = ("failure", "error", "problem", "skipped", "verdicts", "words", "message")
OWN_DIRECTORY = "/etc/gpunode/"
ENGINE_DIRECTORIES = [
    "/etc/" + name for name in ("containerd", "docker", "crio", "containers", "rancher", "k0s", "cni", "nri")
]
MOST_OTHER_FILES, LARGEST_OTHER_FILE = 200, 256 << 10

_OWN_FILE = ascii_pattern(OWN_DIRECTORY + r"|gpunode[^/]*\.(?:service|path|rules)$")
_PATH = ascii_pattern(r"(?<![\w/.-])(?:/[\w.@+-]+){2,}")
# Logs hold the messages themselves, and a read of the kernel's files can block or have an effect.
_NO_SETTINGS = ascii_pattern(r"^(?:/proc/|/sys/|/dev/|/var/log/|/var/lib/gpunode/)|log(?:\.\w+)?$")
_WORD = ascii_pattern(r"[\w+~!$%^*-]{6,}")
_PROSE = ascii_pattern(r"-*[A-Z]?[a-z]+(?:[-_][a-z]+)*")
_ASSIGNED = ascii_pattern(r"""[=:]["']?([^\s"'=:@&/,;]{6,})""")
# A label may say the same, but a message that lost one of these could no longer be explained.
_USUAL = ascii_pattern(
    r"(?i)nvidia[a-z._-]*|cuda|runc|crun|docker|containerd?|runtime|driver|device|default|none|error|info"
    r"|warn(?:ing)?|debug|level|file|host|root|name|path|type|k8s\.io|linux|systemd|process|cri-o"
    r"|/dev/[\w/-]+|[\w@-]+\.(?:service|target|socket)"
)
_PROGRAM = ascii_pattern(r"fork/exec (/[\w./+-]+): ")  # One that did not start is the cause, and no secret.
_BAN = ascii_pattern(r"""\S+ \S+(?: ["']?(?:(?:/usr)?/bin/)?(?:true|false|off|null|exit(?: \d)?|:)["']?)?""")


class Echoes:
    """A filter that takes masked values out of free text, whether they are quoted whole or in part."""

    def __init__(self, hidden: Iterable[str], shown: str) -> None:
        self._shown = shown
        pieces = {piece.strip("\"'") for piece in hidden}
        pieces.update(word for piece in list(pieces) for word in _ASSIGNED.findall(piece))
        self._pieces = sorted(pieces, key=len, reverse=True)
        self._all = "\n".join(pieces)

    def _is_secret(self, text: str, programs: str) -> bool:
        is_usual = _USUAL.fullmatch(text) or text in known_words.ORDINARY
        return len(text) >= 4 and not is_usual and text not in self._shown and text not in programs

    def removed(self, text: str) -> str:
        programs = " ".join(_PROGRAM.findall(text))
        for piece in self._pieces:
            if piece in text and self._is_secret(piece, programs):
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(piece)}(?![A-Za-z0-9])", STARS, text)
        # A message may cut a value short, escape it, or quote one word of it.
        parts = {word for word in _WORD.findall(text) if word in self._all and not _PROSE.fullmatch(word)}
        parts = {word for word in parts if self._is_secret(word, programs)}
        return _WORD.sub(lambda word: STARS if word.group() in parts else word.group(), text)


def echoes_of(texts: Dict[str, str], more: Iterable[str] = ()) -> Echoes:
    """Return the filter for the files in `texts`, which are wire text by path, and for `more` secrets."""
    hidden, shown = list(more), list(texts)
    for path, text in texts.items():
        with contextlib.suppress(OSError):
            masked, own = mask(path, text)
            hidden += [from_wire(secret, "replace") for secret in own.values()]
            shown.append(from_wire(masked, "replace"))
    return Echoes(hidden, "\n".join(shown))


def _echoes_on(tree: Tree, request: Dict[str, Any], snapshot: Dict[str, Any], said: str) -> Echoes:
    found = snapshot
    if not snapshot:  # The request failed before it was taken. No daemon is asked now.
        reader = Reader(Tree(tree.root or "/"), [])
        with contextlib.suppress(OSError, Failure):
            for group in request.get("reads", ()):
                reader.read_group(group)
        found = reader.found
    files = [*found["files"], *found.get("base_specs", ()), *(request.get("plan") or {}).get("stamps", ())]
    files += [path for path, program in found["programs"].items() if program.get("script")]
    for unit in found["units"]:  # A script that it runs may print its own lines.
        with contextlib.suppress(OSError):
            files += itertools.chain(*named_in(tree, unit, files_of(tree, unit)))
    texts: Dict[str, str] = {}
    # A secret of the settings may be quoted before any file has it, or after a rollback.
    changes = [file for part in ("plan", "rehearse") for file in (request.get(part) or {}).get("files", ())]
    words = [from_wire(secret, "replace") for file in changes for secret in file.get("secrets", {}).values()]
    for path in (path for path in files if not _OWN_FILE.search(path)):
        with contextlib.suppress(OSError):
            content = tree.read(path)
            if not content.startswith(b"\x7fELF"):  # A plan also depends on the engine's program.
                texts[path] = bytes_to_wire(content)
    texts.update(_other_files(tree, texts, said))
    for unit in found["units"]:
        with contextlib.suppress(OSError):
            words += _private_words(*command_of(tree, unit))
    return echoes_of(texts, words)


def _other_files(tree: Tree, texts: Dict[str, str], said: str) -> Dict[str, str]:
    """Read the other files that an engine may quote: those that are named, and those in its directories."""
    paths = _PATH.findall("\n".join([said, *texts.values()]))
    for pattern in (directory + "/*" * depth for depth in (1, 2, 3) for directory in ENGINE_DIRECTORIES):
        with contextlib.suppress(OSError):
            paths += tree.glob(pattern)
    found: Dict[str, str] = {}
    for path in dict.fromkeys(paths):
        is_skipped = path in texts or _NO_SETTINGS.search(path) or _OWN_FILE.search(path)
        if not is_skipped and len(found) < MOST_OTHER_FILES:
            with contextlib.suppress(OSError):
                content = tree.read(path) if os.path.getsize(tree.locate(path)) <= LARGEST_OTHER_FILE else b""
                if content and b"\0" not in content:
                    found[path] = bytes_to_wire(content)
    return found


def _private_words(argv: List[str], environment: Dict[str, str]) -> List[str]:
    """Return the values of a service's flags and variables, except for paths."""
    values = [value for name, value in environment.items() if not re.fullmatch(allow_list.VARIABLE, name)]
    for before, word in zip(argv, argv[1:]):
        if word.startswith("-"):
            values.append(word.partition("=")[2])
        elif before.startswith("-"):
            values.append(word)
    return [value for value in values if not value.startswith(("/", "unix://"))]


def _free_texts(value: Any, is_free: bool = False) -> Iterable[Tuple[Any, Any]]:
    """Yield each piece of free text in a reply, as its container and its key there."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, (dict, list)):
            # A listing's or a file's error is from the system, and a kind node has filtered its own reply.
            if key not in ("files", "listings", "guests"):
                yield from _free_texts(item, is_free or key in FREE_TEXT)
        elif item and isinstance(item, str) and (is_free or key in FREE_TEXT):
            yield value, key


def _shown_flag(name: str, value: str) -> str:
    if name == "kubelet-arg":
        return ",".join(
            shown_value(argument) if re.match(f"(?:{allow_list.VARIABLE})=", argument) else STARS
            for argument in value.split(",")
        )
    return "\n".join(map(shown_value, value.split("\n")))


def clean(reply: Dict[str, Any], echoes: Callable[[str], Echoes]) -> None:
    """Mask the secrets in a reply's flags, module bans and free text, in place."""
    snapshot = reply.get("snapshot") or {}
    for service in [*snapshot.get("units", {}).values(), *snapshot.get("processes", ())]:
        for values in (service["flags"], service.get("environment", {})):
            values.update({name: _shown_flag(name, value) for name, value in values.items()})
    for ban in (snapshot.get("kernel") or {}).get("bans", ()):
        rule = _BAN.match(ban["line"])
        if rule and rule.group() != ban["line"]:
            ban["line"] = f"{rule.group()} {STARS}"
    # A healthy host has only these, for the sockets of engines that it lacks.
    of_the_system = set(map(os.strerror, errno.errorcode))
    places = [(holder, key) for holder, key in _free_texts(reply) if holder[key] not in of_the_system]
    if places:
        removed = echoes("\n".join(holder[key] for holder, key in places)).removed
        for holder, key in places:
            holder[key] = removed(holder[key])


def cleaned(tree: Tree, request: Dict[str, Any], reply: Dict[str, Any]) -> Dict[str, Any]:
    clean(reply, partial(_echoes_on, tree, request, reply.get("snapshot") or {}))
    return reply
