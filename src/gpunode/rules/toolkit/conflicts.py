"""A check that keeps a fix from setting a value that the next run would take out again."""

import contextlib
from typing import Any

from gpunode.formats import toml
from gpunode.model.engines.crio.programs import LOW_LEVEL_RUNTIMES
from gpunode.model.host_state import HostState
from gpunode.model.toolkit_keys import DRIVER_ROOT, LDCONFIG, MODE, NO_CGROUPS
from gpunode.rules.rule import NotCheckedError
from gpunode.rules.toolkit import (
    driver_root_wrong,
    ldconfig_path_wrong,
    no_cgroups_wrong,
    runtime_mode_mismatch,
    toolkit_capability_unknown,
    toolkit_low_level_runtime_missing,
)

RULE_FOR_KEY = {
    DRIVER_ROOT: driver_root_wrong.RULE,
    LDCONFIG: ldconfig_path_wrong.RULE,
    NO_CGROUPS: no_cgroups_wrong.RULE,
    MODE: runtime_mode_mismatch.RULE,
    LOW_LEVEL_RUNTIMES: toolkit_low_level_runtime_missing.RULE,
    toolkit_capability_unknown.KEY: toolkit_capability_unknown.RULE,
}


def conflicting_rule(host: HostState, key: toml.Key, value: Any, unasked: bool = False) -> str | None:
    """Return the id of the rule that would change this value again; with `unasked`, even without gpu_fix."""
    rule = RULE_FOR_KEY.get(key)
    if rule is None or (rule.needs != "files" and not host.snapshot.live):
        return None
    values = {**host.settings.toolkit_config, key: value}
    changed = HostState(host.snapshot, host.settings.model_copy(update={"toolkit_config": values}))
    with contextlib.suppress(NotCheckedError):
        if any(fault.fix and not (unasked and fault.on_request) for fault in rule.check(changed)):
            return rule.id
    return None
