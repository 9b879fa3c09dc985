"""The scenarios. Each module here that defines `SCENARIOS` adds its own, and is found by being there."""

import importlib
import pkgutil

from lab.scenarios.scenario import Scenario

__all__ = ["SCENARIOS", "Scenario"]

SCENARIOS: dict[str, Scenario] = {
    name: scenario
    for module in pkgutil.iter_modules(__path__)
    for name, scenario in getattr(
        importlib.import_module(f"{__name__}.{module.name}"), "SCENARIOS", {}
    ).items()
}
