from collections.abc import Iterator

from gpunode.model.engines.k3s.installs import PROGRAMS, SOCKET, units_of
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule

RUNNING = ("active", "activating")


def check(host: HostState) -> Iterator[Fault]:
    named = host.settings.runtimes or ()
    claims = [
        {
            name: unit
            for name, unit in units_of(host.snapshot, program).items()
            if unit.enabled or unit.active in RUNNING or program in named
        }
        for program in PROGRAMS
    ]
    if all(claims):
        states = " and ".join(f"{name} is {unit.active}" for units in claims for name, unit in units.items())
        both_run = all(any(unit.active in RUNNING for unit in units.values()) for units in claims)
        yield Fault(
            f"k3s and RKE2 both use {SOCKET} for containerd. On this host, {states}.",
            "Stop and disable the one that you do not use, and leave it out of gpu_runtimes.",
            severity="error" if both_run else "warning",
            breaks=None
            if both_run
            else "Nothing while only one runs. If both start, as at a boot, the second fails.",
        )


RULE = Rule(
    id="k3s-rke2-conflict",
    severity="error",
    meaning="k3s and RKE2 are both running, enabled or asked for, and they share one containerd socket.",
    breaks="Whichever starts second fails, or takes the other's socket.",
    sign="`systemctl is-enabled k3s k3s-agent rke2-server rke2-agent` says `enabled` for both programs.",
    remedy="Stop and disable the one that you do not use.",
    avoid="Its uninstall or killall script while the other runs: both use `/run/k3s` and `/var/lib/kubelet`.",
    symptoms=("rke2*:6443: bind: address already in use", "k3s*:6443: bind: address already in use"),
    check=check,
    needs="host",
    parts=("runtime",),
)
