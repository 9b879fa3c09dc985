"""Simulates a plan's changes. Fixes are made one by one, but an engine starts on all of them at once."""

import fnmatch
from collections.abc import Mapping

from gpunode.model.edits import Edit
from gpunode.model.engine import Engine
from gpunode.model.host_state import HostState
from gpunode.model.own_config.difference import impact_of_revert
from gpunode.model.snapshot.model import File, Listing, Program, from_wire
from gpunode.model.toolkit import impact


def simulate_files(host: HostState, files: Mapping[str, File]) -> HostState:
    """Return the host as it would be with these files."""

    def relisted(pattern: str, listing: Listing) -> Listing:
        there = fnmatch.filter((path for path, file in files.items() if file.content is not None), pattern)
        return listing.model_copy(update={"paths": sorted({*listing.paths} - {*files} | {*there})})

    snapshot = host.snapshot
    programs = {
        path: Program(executable=file.content is not None, script=from_wire(file.content) or "")
        for path, file in files.items()
        if path in snapshot.programs
    }
    update = {
        "files": {**snapshot.files, **files},
        "listings": {pattern: relisted(pattern, listing) for pattern, listing in snapshot.listings.items()},
        "programs": {**snapshot.programs, **programs},
        "change_times": {**dict.fromkeys(files), **snapshot.change_times},
    }
    # With that setting, an engine counts on a fix of its default that may not be among these files.
    settings = host.settings.model_copy(update={"default_runtime": None})
    return HostState(snapshot.model_copy(update=update), settings)


def impact_of_next_start(now: HostState, then: Engine) -> list[Edit]:
    """Return what an engine would disrupt by starting on the simulated files of `then`."""
    current = next((engine for engine in now.engines if engine.unit_name == then.unit_name), None)
    if current is None:
        return []
    of_own_settings = impact_of_revert(current, then) if now.snapshot.undo else []
    return impact.by_next_start(current, then) + then.takeover_impact(current) + of_own_settings
