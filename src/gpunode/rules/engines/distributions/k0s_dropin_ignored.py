from collections.abc import Iterator

from gpunode.model.engines.k0s.config import MARKER, ROOT, dialects_of
from gpunode.model.engines.k0s.engine import K0s
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines_of(K0s):
        read = {file.path for file in engine.containerd.config.files}
        for file in engine.drop_ins:
            dialects = dialects_of(file)
            if not dialects or file.path in engine.rejected_drop_ins:
                continue
            if file.path not in read:
                yield Fault(
                    f'Nothing reads {file.path}: {ROOT} lacks its first line, "{MARKER}", so k0s leaves '
                    "containerd's settings to that file.",
                    f"Move the settings into {ROOT}, or remove {ROOT} and restart {engine.unit_name}.",
                )
            elif engine.is_managed and engine.dialect and engine.dialect not in dialects:
                yield Fault(
                    f"The runtimes in {file.path} are in tables of version {max(dialects)}, "
                    "which this k0s passes over.",
                    f"Convert it to version {engine.dialect}, or remove it.",
                )


RULE = Rule(
    id="k0s-dropin-ignored",
    severity="warning",
    meaning="A k0s drop-in's runtimes have no effect: the root file is not k0s's, or the tables are of "
    "another version.",
    breaks="The handlers in that drop-in do not exist for pods.",
    sign="`head -1 /etc/k0s/containerd.toml` is not `# k0s_managed=true`, or "
    "`/run/k0s/containerd-cri.toml` lacks the handler.",
    remedy="Give the root file back to k0s, and write the drop-in in the version that this k0s reads.",
    avoid="Editing `/run/k0s/containerd-cri.toml`, which k0s writes anew.",
    symptoms=('no runtime for "nvidia" is configured', "is not k0s managed, skipping config generation"),
    hints=("k0s",),
    check=check,
    parts=("runtime",),
)
