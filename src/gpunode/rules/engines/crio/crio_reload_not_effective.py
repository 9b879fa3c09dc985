from collections.abc import Iterator
from functools import partial

from gpunode.model.engine import NVIDIA, is_nvidia
from gpunode.model.engines.crio.config import DEFAULT, RUNTIMES, type_of
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import Cri
from gpunode.rules.preconditions import require_answers
from gpunode.rules.rule import Fault, Rule


def _would_show_a_reload(engine: Crio, live: Cri) -> bool:
    """Return whether a reload would show: the files must omit one of the keys that only a start fills in."""
    return any(
        not entry.get("monitor_path") or (handler.systemd_cgroup and not entry.get("monitor_cgroup"))
        for name, handler in live.handlers.items()
        if type_of(entry := engine.config.entries.get(name, {})) == "oci"
    )


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines:
        live = engine.live
        if not isinstance(engine, Crio) or live is None or NVIDIA not in live.handlers:
            continue
        keys = [(*RUNTIMES, NVIDIA), DEFAULT] if is_nvidia(live.default) else [(*RUNTIMES, NVIDIA)]
        setters = {file.path for key in keys if (file := engine.config.setter_of(key))}
        newer = ", ".join(sorted(setters.intersection(engine.waiting_inputs)))
        remedy = f"Restart {engine.unit_name}. Its containers keep running."
        if newer and live.facts.get("reloaded"):
            yield Fault(
                f"CRI-O was reloaded but not restarted after {newer} changed. It lists the new settings, "
                "but still runs pods with the runtimes that it started with.",
                remedy,
                partial(engine.activate, {NVIDIA: ""}),
            )
        elif newer and not _would_show_a_reload(engine, live):
            yield Fault(
                f"{newer} changed after CRI-O started, and gpunode cannot tell whether CRI-O was reloaded. "
                "After a reload, CRI-O lists the new runtimes but still runs pods with the old ones.",
                remedy,
                severity="warning",
                breaks='If CRI-O was only reloaded, pods that use the "nvidia" runtime fail or get its old '
                "settings.",
            )
    require_answers(host.engines_of(Crio))


RULE = Rule(
    id="crio-reload-not-effective",
    severity="error",
    meaning='CRI-O lists the "nvidia" runtime, but needs a restart to use it. A reload is not enough.',
    breaks='Pods that use the "nvidia" runtime do not start, or get its old settings.',
    sign="`crio status config` lists nvidia, and its file is newer than `systemctl show -p "
    "ActiveEnterTimestamp crio`.",
    remedy="Restart CRI-O. Its containers keep running.",
    avoid="Reloading once more: CRI-O shows the new runtime, and still does not use it.",
    symptoms=("failed to find runtime handler nvidia",),
    hints=("reload crio", "Reloading configuration"),
    fixed="yes",
    check=check,
    needs="host",
    parts=("runtime",),
)
