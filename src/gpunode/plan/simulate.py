"""A host as a plan will leave it. Cures are made one by one, but an engine starts on all of them at once."""

import fnmatch
from collections.abc import Mapping

from gpunode.model.edits import Edit
from gpunode.model.engine import Engine
from gpunode.model.node import Node
from gpunode.model.snapshot.model import File, Listing, Program, from_wire
from gpunode.model.toolkit import impact


def node_with(node: Node, files: Mapping[str, File]) -> Node:
    def relisted(pattern: str, listing: Listing) -> Listing:
        there = [
            path
            for path, file in files.items()
            if file.content is not None and fnmatch.fnmatch(path, pattern)
        ]
        return listing.model_copy(update={"paths": sorted({*listing.paths} - {*files} | {*there})})

    snapshot = node.snapshot
    update = {
        "files": {**snapshot.files, **files},
        "listings": {pattern: relisted(pattern, listing) for pattern, listing in snapshot.listings.items()},
        "programs": {
            **snapshot.programs,
            **{
                path: Program(executable=file.content is not None, script=from_wire(file.content) or "")
                for path, file in files.items()
                if path in snapshot.programs
            },
        },
        "stamps": {**dict.fromkeys(files), **snapshot.stamps},
    }
    # With that setting, an engine counts on a cure of its default that may not be among these files.
    return Node(
        snapshot.model_copy(update=update), node.settings.model_copy(update={"default_runtime": None})
    )


def harm_of_next_start(now: Node, then: Engine) -> list[Edit]:
    current = next((engine for engine in now.engines if engine.unit_name == then.unit_name), None)
    return impact.by_next_start(current, then) + then.harm_of_taking_over(current) if current else []
