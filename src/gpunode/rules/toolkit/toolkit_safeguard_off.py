from collections.abc import Iterator
from typing import NamedTuple

from packaging.version import Version

from gpunode.formats import toml
from gpunode.model.access.toolkit_use import uses
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.model.toolkit_keys import LDCONFIG, LDCONFIG_FROM_IMAGE
from gpunode.rules.rule import Fault, Rule, Severity
from gpunode.rules.toolkit.helpers import hook_users


class Switch(NamedTuple):
    key: toml.Key
    unsafe: bool | str
    safe: bool | str
    severity: Severity
    impact: str
    ignored_from: Version | None = None


MOUNTS_FROM_IMAGE = (
    "The hook mounts libraries from the image, which let an image reach the host in CVE-2025-23359."
)
# Only the legacy hook acts on these.
SWITCHES = (
    Switch(
        ("disable-require",),
        *(True, False, "advice"),
        "An image that needs a newer driver starts, and fails later with a less clear CUDA error.",
    ),
    Switch(LDCONFIG_FROM_IMAGE, True, False, "warning", "The image's own ldconfig runs with privileges."),
    Switch(
        ("features", "allow-cuda-compat-libs-from-container"),
        *(True, False, "warning", MOUNTS_FROM_IMAGE),
        ignored_from=Version("1.17.7"),  # The next key took its place.
    ),
    Switch(
        ("nvidia-container-runtime", "modes", "legacy", "cuda-compat-mode"),
        *("mount", "ldconfig", "warning", MOUNTS_FROM_IMAGE),
    ),
)


def check(host: HostState) -> Iterator[Fault]:
    for use in uses(host):
        toolkit = use.toolkit
        for switch in SWITCHES:
            is_decided = switch.key in host.settings.toolkit_config
            if is_decided or not toml.same(toolkit.value(switch.key), switch.unsafe):
                continue
            if switch.ignored_from and toolkit.version and toolkit.version >= switch.ignored_from:
                continue
            values: dict[toml.Key, bool | str] = {switch.key: switch.safe}
            if switch.key == LDCONFIG_FROM_IMAGE:
                if str(toolkit.value(LDCONFIG) or "@").startswith("@"):
                    continue
                values[LDCONFIG] = use.working_ldconfig() or "@/sbin/ldconfig"
            if users := hook_users(use):
                yield Fault(
                    f"{use.stated(switch.key)}, which turns off a safeguard of the legacy hook. The hook is "
                    f"used by {users}.",
                    toolkit_settings.how_to_set(toolkit, values)
                    + " If the current value is intended, put it in gpu_toolkit_config instead.",
                    severity=switch.severity,
                    breaks=switch.impact,
                )


RULE = Rule(
    id="toolkit-safeguard-off",
    severity="warning",
    meaning="The toolkit's `config.toml` turns off a check or a security fix of the legacy hook.",
    breaks="Images that the toolkit would normally reject or confine can run without that protection.",
    sign="`grep -E 'disable-require|allow-|compat-mode' /etc/nvidia-container-runtime/config.toml`",
    remedy="Turn the safeguard back on once no image needs it off.",
    avoid="`disable-require = true` for an image that needs a newer driver: it only moves the error.",
    check=check,
    parts=("toolkit",),
)
