"""How a run's report is to be worded: in how much detail, and with which arguments in suggested commands."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

# What the reports are: of `doctor`; plans; the outcome of plans that were shown; of `verify` or `snapshot`.
View = Literal["diagnosis", "plan", "result", "check"]

_ANY_SOURCE = ("doctor", "plan")
_ALSO_A_TREE = (*_ANY_SOURCE, "apply", "revert", "history")
_OF_HOSTS = (*_ALSO_A_TREE, "verify", "bootstrap", "uninstall", "cluster (?:check|values|apply|pods)")
_SUGGESTED = re.compile(f"`gpunode ({'|'.join(_OF_HOSTS)})((?: -[^`]*)?)`")
# Names, numbers and lists of them. A mapping or an address may hold a login.
_PLAIN_DATA = re.compile(r"""gpu_mig=[\w ,.+*:;=-]*|(?!\w*token)\w+=[\w ,.%/~+"\[\]-]*""")
_NOT_REPEATED = re.compile(r"\w*password=|gpu_plan=|gpu_revert=")


@dataclass(frozen=True)
class Style:
    verbose: bool = False
    shows_own_files: bool = False  # Whether gpunode's own scripts and units get a diff also in brief.
    source: tuple[str, ...] = ()  # The arguments that name this run's hosts, and say how to reach them.

    def completed(self, text: str, only: Sequence[str] = ()) -> str:
        """Return the text with this run's hosts in each command that it suggests, ready to be pasted.

        A command that adds a setting, such as a permission, is limited to the hosts in `only`.
        """

        def complete(found: re.Match[str]) -> str:
            takers = {"--root": _ALSO_A_TREE, "--snapshot": _ANY_SOURCE}.get(self.source[0])
            if takers and found[1] not in takers:
                return found[0]
            words = list(self.source)
            if only and not takers and "--data" in found[2]:
                pairs = zip(words, ["", *words], strict=False)
                words = [word for word, before in pairs if "--limit" not in (word, before)]
                words += [word for name in only for word in ("--limit", name)]
            added = [pair for pair in found[2].split(" --data ")[1:] if pair in words]
            for at in sorted(map(words.index, added), reverse=True):  # The suggestion repeats these.
                del words[at - 1 : at + 1]
            return f"`gpunode {found[1]} {shlex.join(words)}{found[2]}`"

        return _SUGGESTED.sub(complete, text) if self.source else text


def source_arguments(hosts: Sequence[str], options: Mapping[str, Any]) -> tuple[str, ...]:
    """Return `hosts` with the given options, by flag. A value of `--data` that may be secret reads "..."."""
    words = list(hosts)
    for flag, given in options.items():
        for value in filter(None, given if isinstance(given, tuple) else [given]):
            if value is True:
                words.append(flag)
            elif flag != "--data":
                words += [flag, str(value)]
            elif "=" in value and not _NOT_REPEATED.match(value):
                words += [flag, value if _PLAIN_DATA.fullmatch(value) else f"{value.partition('=')[0]}=..."]
    return tuple(words)
