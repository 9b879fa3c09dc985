from collections.abc import Iterator

from gpunode.model.edits import ReloadSystemd
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import impact
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    if host.snapshot.owes_reload:
        yield Fault(
            "A daemon-reload is owed.",
            "The first run that finds it safe does it, and so does a reboot.",
            lambda: [ReloadSystemd(), *impact.by_reload(host.snapshot)],
        )


RULE = Rule(
    id="daemon-reload-owed",
    severity="warning",
    meaning="gpunode changed unit files but put `systemctl daemon-reload` off, because it would have "
    "taken GPUs from running containers.",
    breaks="systemd goes by the old unit files, and anyone else's reload still takes those GPUs.",
    sign="`systemctl status` of gpunode's units may warn that a file changed on disk.",
    remedy="Restart the containers that gpu-lost-on-cgroup-update names, and apply again. A reboot "
    "also does it.",
    avoid="Running `systemctl daemon-reload` by hand, which cuts those containers off at once.",
    fixed="once no container would lose its GPUs, or with gpu_allow=disrupt",
    needs="host",
    check=check,
    parts=("devices",),
)
