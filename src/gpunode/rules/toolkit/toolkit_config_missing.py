from collections.abc import Iterator
from functools import partial

from gpunode.model.host_state import HostState
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for toolkit in host.toolkits:
        if not toolkit.is_operators and host.snapshot.is_absent(toolkit.config_path):
            fix = partial(toolkit_settings.set_values, toolkit, {})
            yield Fault(f"{toolkit.config_path} does not exist.", f"Create {toolkit.config_path}.", fix)


RULE = Rule(
    id="toolkit-config-missing",
    severity="advice",
    meaning="The toolkit has no `config.toml` and runs on its built-in defaults.",
    breaks="Nothing fails, as long as the defaults suit the host.",
    sign="`ls /etc/nvidia-container-runtime/config.toml` finds nothing.",
    remedy="Create the file, so that you can change the toolkit's settings in it.",
    avoid="Copying another host's file, whose `root`, `ldconfig` or `no-cgroups` may not suit this one.",
    fixed="yes",
    check=check,
    parts=("toolkit",),
)
