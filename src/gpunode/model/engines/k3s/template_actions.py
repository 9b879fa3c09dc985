"""What can be told of a Go template's actions without running them: their conditions, and their names."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gpunode.onhost.redact.masking import PLACEHOLDER

ACTION = re.compile(r"(?s)\{\{-?\s*(.*?)\}\}")
OPENS = re.compile(r"(if|range|with|define|block)\b")

# All that k3s gives a template, up to 1.35.
FIELDS = """NodeConfig DisableCgroup SystemdCgroup IsRunningInUserNS EnableUnprivileged NoDefaultEndpoint
    NonrootDevices PrivateRegistryConfig ExtraRuntimes Program""".split()  # noqa: SIM905
_GO_WORDS = """if else end range with define block template break continue nil true false and or not call html
    index slice js len print printf println urlquery eq ne lt le gt ge""".split()  # noqa: SIM905
_FUNCTIONS_OF_K3S = ("deschemify", "toJson")
# The fields that every release with a base template has.
_STABLE_FIELDS = re.compile(
    r"\.(SystemdCgroup|DisableCgroup|IsRunningInUserNS|EnableUnprivileged|PrivateRegistryConfig(\.Configs)?"
    r"|ExtraRuntimes(\.\w+(\.(BinaryName|RuntimeType))?)?|NodeConfig(\.SELinux|\.Containerd\.(Opt|Root|State)"
    r"|\.AgentConfig\.(Snapshotter|PauseImage|CNIBinDir|CNIConfDir|ImageServiceSocket))?)"
)
_ALWAYS_SET = re.compile(r"true|\.(Program|NodeConfig(\.AgentConfig\.(Snapshotter|PauseImage))?)")
_ONE_RUNTIME = re.compile(
    r'(?:index \.ExtraRuntimes "(?P<indexed>[\w-]+)"|\.ExtraRuntimes\.(?P<dotted>\w+))'
    r"(?P<field> ?\.(?:BinaryName|RuntimeType))?"
)
_STRING = re.compile(r"""(?s)"(?:[^"\\]|\\.)*"?|`[^`]*`?|'(?:[^'\\]|\\.)*'?""")


@dataclass(frozen=True)
class Facts:
    """What k3s will know as it renders."""

    detected: Collection[str]  # Of the nvidia handlers. Other runtimes may be there too.
    has_default: bool

    def decide(self, conditions: tuple[str, ...]) -> bool | None:
        """Return whether text inside these blocks is rendered, or None if that cannot be told."""
        results = [self._holds(condition) for condition in conditions]
        return False if False in results else None if None in results else True

    def _holds(self, condition: str) -> bool | None:
        words = re.sub(r"\$(?=\.)|[()]", " ", condition).split()
        negations = next((place for place, word in enumerate(words) if word != "not"), 0)
        value = self._value(" ".join(words[negations:]))
        return None if value is None else value != bool(negations % 2)

    def _value(self, expression: str) -> bool | None:
        if expression == ".NodeConfig.DefaultRuntime":
            return self.has_default
        if expression == "false":
            return False
        if _ALWAYS_SET.fullmatch(expression):
            return True
        if re.fullmatch(r"(\$\w+ ?,? ?)*(:= ?)?\.ExtraRuntimes", expression):
            return bool(self.detected) or None
        if runtime := _ONE_RUNTIME.fullmatch(expression):
            if runtime["indexed"] and not runtime["field"]:
                return True  # For a missing key, `index` gives an empty struct, and Go takes that for true.
            name = runtime["indexed"] or runtime["dotted"]
            return name in self.detected if name in ("nvidia", "nvidia-cdi") else None
        return None


@dataclass(frozen=True)
class Name:
    """A field or function that some release may lack."""

    text: str
    is_fatal: bool  # No release up to 1.35 has it, and k3s is sure to come to it.


def doubtful_names(text: str) -> Iterator[Name]:
    opened: list[str] = []
    for action in ACTION.finditer(text):
        code = _STRING.sub(" ", action[1])
        for function in re.findall(r"(?<![\w.$-])[A-Za-z]\w*\b(?!-\w)", code):
            if function not in _GO_WORDS:
                yield Name(function, is_fatal=function not in _FUNCTIONS_OF_K3S)
        # The host hides a word that it does not know. What it hides of a number is still a number.
        if any(not hidden.isdigit() for hidden in PLACEHOLDER.findall(code)):
            yield Name("an unknown function", is_fatal=True)
        is_at_top = all(keyword == "if" for keyword in opened)  # Other blocks give the dot another meaning.
        for from_top, field in re.findall(r"(?<![\w)$])(\$?)((?:\.[A-Za-z]\w*)+)", code):
            if (from_top or is_at_top) and not _STABLE_FIELDS.fullmatch(field):
                yield Name(field, is_fatal=not opened and field.split(".")[1] not in FIELDS)
        if block := OPENS.match(code):
            opened.append(block[1])
        elif re.match(r"end\b", code):
            del opened[-1:]
