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
                    f'Nothing reads {file.path}. {ROOT} does not begin with "{MARKER}", so k0s does not '
                    "load its drop-ins.",
                    f"Move the settings from {file.path} into {ROOT}.",
                )
            elif engine.is_managed and engine.dialect and engine.dialect not in dialects:
                yield Fault(
                    f"The runtimes in {file.path} are in tables of version {max(dialects)}, "
                    "which this k0s ignores.",
                    f"Convert the file to config version {engine.dialect}.",
                )


RULE = Rule(
    id="k0s-dropin-ignored",
    severity="warning",
    meaning="The runtimes in a k0s drop-in have no effect: k0s does not manage the root file, or the "
    "tables are for another config version.",
    breaks="Pods cannot use the runtimes in that drop-in.",
    sign="`head -1 /etc/k0s/containerd.toml` is not `# k0s_managed=true`, or "
    "`/run/k0s/containerd-cri.toml` lacks the runtime.",
    remedy="Remove `/etc/k0s/containerd.toml` and restart k0s, which then manages that file again. Write "
    "the drop-in in the config version that this k0s reads.",
    avoid="Editing `/run/k0s/containerd-cri.toml`, which k0s regenerates.",
    symptoms=('no runtime for "nvidia" is configured', "is not k0s managed, skipping config generation"),
    hints=("k0s",),
    check=check,
    parts=("runtime",),
)
