"""The scripts that ask apt, dnf and zypper for an action."""

import re
import shlex

from pyinfra.operations import apt, dnf, zypper

from gpunode.fleet.install import stock
from gpunode.plan.bootstrap.actions import Hold, Install, Manager, Refresh
from gpunode.transport.base import Transport

HOLD: dict[Manager, str] = {
    "apt": "apt-mark hold",
    "dnf": "dnf -y --setopt=exit_on_lock=True versionlock add",
    "zypper": "zypper --non-interactive addlock",
}
UNHOLD: dict[Manager, str] = {
    "apt": "apt-mark unhold",
    "dnf": "dnf -y --setopt=exit_on_lock=True versionlock delete",
    "zypper": "zypper --non-interactive removelock",
}
# pyinfra's dnf.update and zypper.update would upgrade every package.
REFRESH: dict[Manager, str] = {
    "dnf": "dnf -y --setopt=exit_on_lock=True makecache --refresh",
    "zypper": "zypper --non-interactive refresh",
}
BUSY = re.compile(
    r"(?m)^.*(Could not get lock|(lock|database) (was|is) locked by another process"
    r"|already locked by|can't create transaction lock|System management is locked).*$"
)
# Names each program that is changing packages. zypper starts rpm anew for each package.
AT_WORK = r"""
timeout 20 lslocks --noheadings --raw --notruncate --output COMMAND,PID,PATH 2>/dev/null |
    sed -nE 's#^([^ ]*) ([0-9]+) (.*/(dpkg/lock|dpkg/lock-frontend|\.rpm\.lock))$#\1 (pid \2) holds \3#p'
pid=$(cat /run/zypp.pid 2>/dev/null)
[ -d "/proc/${pid:-none}" ] && echo "$(cat /proc/$pid/comm) (pid $pid) holds /run/zypp.pid"
"""
# needrestart would otherwise restart the engine, or anything else with an old library.
ENVIRONMENT = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
# A failure here is not the end: the install may be what fixes it, and it names the cause if not.
RESUME_DPKG = """
if [ -n "$(ls /var/lib/dpkg/updates)$(dpkg --audit)" ]; then
    dpkg --force-confdef --force-confold --configure -a || apt-get -y --no-remove -f install \\
        -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold
fi
"""
# These only advise a reboot or a restart, or say that some other repository was skipped.
ZYPPER_SUCCESS = "{command} || case $? in 102|103|106) ;; *) false;; esac"


def script(transport: Transport, action: Refresh | Install | Hold) -> str:
    manager = action.manager
    if isinstance(action, Refresh):
        return REFRESH.get(manager) or " && ".join(stock.commands(transport, apt.update))
    if isinstance(action, Hold):
        return f"{HOLD[manager]} {shlex.join(action.names)}"
    install, held = _install(transport, action), shlex.join(action.changes_held)
    if held:
        # Only these are let go of, and only for a transaction that succeeds.
        install = (
            f"{UNHOLD[manager]} {held} || exit\n"
            f"{{ {install}; }} || {{ {HOLD[manager]} {held} >/dev/null 2>&1; exit 1; }}"
        )
    return RESUME_DPKG + install if manager == "apt" else install


def _install(transport: Transport, action: Install) -> str:
    joiner = "-" if action.manager == "dnf" else "="
    names = [f"{name}{joiner}{version}" if version else name for name, version in action.versions]
    if action.manager == "apt":
        (command,) = stock.commands(
            transport,
            apt.packages,
            [*names, *(f"{name}-" for name in action.replaces)],
            no_recommends=True,
            allow_downgrades=True,
            extra_install_args=None if action.replaces or action.changes_held else "--no-remove",
        )
        return command
    if action.manager == "dnf":
        flags = "--setopt=exit_on_lock=True --setopt=install_weak_deps=False --best"
        flags += " --allowerasing" if action.replaces else ""
        flags += "".join(f" --exclude={shlex.quote(pattern)}" for pattern in action.excludes)
        return stock.commands(transport, dnf.packages, names, extra_install_args=flags)[0]
    (command,) = stock.commands(
        transport,
        zypper.packages,
        [*names, *(f"!{name}" for name in action.replaces)],
        extra_install_args="--no-recommends --oldpackage --auto-agree-with-licenses",
    )
    # It would trust whichever key a repository offers.
    return ZYPPER_SUCCESS.format(command=command.replace(" --gpg-auto-import-keys", ""))
