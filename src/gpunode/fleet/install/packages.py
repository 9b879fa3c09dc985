"""The scripts that ask apt, dnf and zypper for an action."""

import re
import shlex

from gpunode.plan.bootstrap.actions import Hold, Install, Manager, Refresh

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
REFRESH: dict[Manager, str] = {
    "apt": "apt-get update",
    "dnf": "dnf -y --setopt=exit_on_lock=True makecache --refresh",
    "zypper": "zypper --non-interactive refresh",
}
BUSY = re.compile(
    r"(?m)^.*(Could not get lock|(lock|database) (was|is) locked by another process"
    r"|already locked by|(can't create|Failed to obtain rpm) transaction lock"
    r"|System management is locked).*$"
)
# Names each program that is changing packages. zypper starts rpm anew for each package.
LOCK_HOLDERS = r"""
timeout 20 lslocks --noheadings --raw --notruncate --output COMMAND,PID,PATH 2>/dev/null |
    sed -nE 's#^([^ ]*) ([0-9]+) (.*/(dpkg/lock|dpkg/lock-frontend|\.rpm\.lock))$#\1 (pid \2) holds \3#p'
pid=$(cat /run/zypp.pid 2>/dev/null)
[ -d "/proc/${pid:-none}" ] && echo "$(cat /proc/$pid/comm) (pid $pid) holds /run/zypp.pid"
"""
# needrestart would otherwise restart the engine, or anything else with an old library.
ENVIRONMENT = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
KEEP_CONFIGS = ("-o", "Dpkg::Options::=--force-confdef", "-o", "Dpkg::Options::=--force-confold")
# A failure here is not fatal: the install may fix the problem, and names the cause if it does not.
RESUME_DPKG = f"""
if [ -n "$(ls /var/lib/dpkg/updates)$(dpkg --audit)" ]; then
    dpkg --force-confdef --force-confold --configure -a || apt-get -y --no-remove -f install \\
        {shlex.join(KEEP_CONFIGS)}
fi
"""
# These exit statuses only advise a reboot or a restart, or say that some other repository was skipped.
ZYPPER_SUCCESS = "{command} || case $? in 102|103|106) ;; *) false;; esac"


def script(action: Refresh | Install | Hold) -> str:
    """Return the shell script that does an action."""
    manager = action.manager
    if isinstance(action, Refresh):
        return REFRESH[manager]
    if isinstance(action, Hold):
        return f"{HOLD[manager]} {shlex.join(action.names)}"
    install, held = _install(action), shlex.join(action.changes_held)
    if held:
        # Only these holds are released, and they are restored if the transaction fails.
        install = (
            f"{UNHOLD[manager]} {held} || exit\n"
            f"{{ {install}; }} || {{ {HOLD[manager]} {held} >/dev/null 2>&1; exit 1; }}"
        )
    return RESUME_DPKG + install if manager == "apt" else install


def _install(action: Install) -> str:
    joiner = "-" if action.manager == "dnf" else "="
    names = [f"{name}{joiner}{version}" if version else name for name, version in action.versions]
    if action.manager == "apt":
        words = ["apt-get", "-y", *KEEP_CONFIGS, "install", "--no-install-recommends", "--allow-downgrades"]
        if not (action.replaces or action.changes_held):
            words.append("--no-remove")
        return shlex.join([*words, *names, *(f"{name}-" for name in action.replaces)])
    if action.manager == "dnf":
        words = ["dnf", "install", "-y", "--setopt=exit_on_lock=True", "--setopt=install_weak_deps=False"]
        words += ["--best", "--allowerasing"] if action.replaces else ["--best"]
        return shlex.join([*words, *(f"--exclude={pattern}" for pattern in action.excludes), *names])
    words = ["zypper", "--non-interactive", "install", "-y", "--no-recommends", "--oldpackage"]
    words += ["--auto-agree-with-licenses", *names, *(f"!{name}" for name in action.replaces)]
    return ZYPPER_SUCCESS.format(command=shlex.join(words))
