from collections.abc import Iterator

from gpunode.model.edits import ReloadSystemd
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import impact
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    if host.snapshot.owes_reload:
        yield Fault(
            "systemd has not loaded the unit files that gpunode changed earlier.",
            "Run `systemctl daemon-reload` once no running container would lose its GPUs.",
            lambda: [ReloadSystemd(), *impact.by_reload(host.snapshot)],
        )


RULE = Rule(
    id="daemon-reload-owed",
    severity="warning",
    meaning="gpunode changed unit files but postponed `systemctl daemon-reload`, which would have cut "
    "running containers off from their GPUs.",
    breaks="systemd still uses the old unit files, and a reload by anyone else may cut running containers "
    "off from their GPUs.",
    sign="`systemctl status` of gpunode's units may warn that a file changed on disk.",
    remedy="Restart the containers that gpu-lost-on-cgroup-update names, and then run `gpunode apply`. A "
    "reboot also loads the new unit files.",
    avoid="Running `systemctl daemon-reload` by hand, which cuts those containers off at once.",
    fixed="once no container would lose its GPUs, or with gpu_allow=disrupt",
    needs="host",
    check=check,
    parts=("devices",),
)
