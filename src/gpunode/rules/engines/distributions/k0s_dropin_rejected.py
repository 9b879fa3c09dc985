from collections.abc import Iterator

from gpunode.model.engines.k0s.config import OUR_DROP_IN
from gpunode.model.engines.k0s.engine import UPGRADE_REMEDY, UPGRADE_RISK, K0s
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines_of(K0s):
        for path, why in engine.rejected_drop_ins.items():
            yield Fault(
                f"{path} {why}, and this k0s starts only with drop-ins of version {engine.dialect}.",
                f"Convert the file to version {engine.dialect} before k0s restarts.",
                engine.convert_our_drop_in if path == OUR_DROP_IN else None,
            )
        has_ours_in_v2 = not host.snapshot.is_absent(OUR_DROP_IN) and engine.dialect == 2
        if has_ours_in_v2 and not (engine.our_drop_in_is_outdated or engine.has_upgrade_step):
            can_convert = engine.upgrade_step is not None
            yield Fault(
                UPGRADE_RISK,
                f"Have {engine.unit_name} convert the drop-in before each start."
                if can_convert
                else UPGRADE_REMEDY,
                engine.add_upgrade_step if can_convert else None,
                severity="advice",
                breaks="Nothing now. After an upgrade to 1.36, the k0s worker would not start.",
            )


RULE = Rule(
    id="k0s-dropin-rejected",
    severity="error",
    meaning="A k0s drop-in has the wrong config version: k0s needs 3 from release 1.36, and 2 before that.",
    breaks="The k0s worker does not come back from its next restart.",
    sign="`grep version /etc/k0s/containerd.d/*.toml`, against `k0s version`.",
    remedy="Convert the drop-in, including its table names, before k0s restarts.",
    avoid="Changing only the version number: the tables have other names in version 3.",
    symptoms=(
        "unsupported configuration version: expected 3, got 2",
        "section which is the containerd v1 CRI plugin format",
    ),
    hints=("k0s",),
    fixed="gpunode's own drop-in",
    check=check,
    explains=("runtime-not-running",),
    parts=("runtime",),
)
