"""Where a run meets `gpu_plan`. The package `saved` is imported only if that is set."""

from collections.abc import Callable, Mapping
from typing import Any

from gpunode.fleet.session import settings_from
from gpunode.model.settings import Settings


def settings_for(run: object, data: Mapping[str, Any], explicit: Mapping[str, Any], name: str) -> Settings:
    """Return the settings in a host's data, or those of the saved plan that it names.

    `run` is any object of this run's own, and `explicit` is the part of `data` that `--data` gave.
    """
    settings = settings_from(data)
    if settings.plan is None:
        return settings
    from gpunode.fleet.saved import run as saved

    return saved.settings_for(run, name, settings, data, explicit)


def check_hosts(settings: Mapping[str, Settings], say: Callable[[str], None]) -> None:
    """Say which hosts of a saved plan the run leaves out. Raise `GpunodeError` if it has none of them."""
    if any(own.plan for own in settings.values()):
        from gpunode.fleet.saved import run as saved

        for line in saved.check_hosts(settings):
            say(line)
