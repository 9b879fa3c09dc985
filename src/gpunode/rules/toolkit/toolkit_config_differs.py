from collections.abc import Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.onhost.redact.masking import PLACEHOLDER
from gpunode.rules.rule import Fault, NotCheckedError, Rule


def check(host: HostState) -> Iterator[Fault]:
    wanted = host.settings.toolkit_config
    for toolkit in host.toolkits:
        if toolkit.is_operators:
            wrong = toolkit_settings.differing(toolkit, wanted)
        else:
            wrong = {
                key: value
                for key, value in wanted.items()
                if not toml.same(toml.lookup(toolkit.config, key), value)
            }
        masked = [key for key in wrong if PLACEHOLDER.search(str(toml.lookup(toolkit.config, key)))]
        if masked and host.snapshot.is_saved:
            raise NotCheckedError(f"the saved snapshot does not hold the value of {'.'.join(masked[0])}")
        if wrong:
            yield Fault(
                f"{toolkit.config_path} differs from gpu_toolkit_config in "
                f"{', '.join(map('.'.join, wrong))}.",
                f"Set {toolkit_settings.describe(wrong)}. Running containers are not affected.",
                partial(toolkit_settings.set_values, toolkit, wrong),
            )


RULE = Rule(
    id="toolkit-config-differs",
    severity="error",
    meaning="The toolkit's `config.toml` does not hold what `gpu_toolkit_config` asks for.",
    breaks="New containers do not get the settings that you asked for.",
    sign="`gpunode plan` shows the lines that differ.",
    remedy="Run `gpunode apply`, or change `gpu_toolkit_config`. The toolkit needs no restart.",
    avoid="Editing the GPU Operator's copy of the file, which the Operator overwrites at its next start.",
    fixed="yes",
    check=check,
    parts=("toolkit",),
)
