"""What `dockerd --validate` says of a unit's whole command line and its file. It starts nothing."""

import os
import re

from . import units
from .commands import run
from .tree import Tree

NO_SUCH_FLAG = "unknown flag: --validate"  # Before Docker 23.


def objection(tree: Tree, unit: str) -> str:
    """Empty if it has none, or cannot be asked."""
    argv = units.command_of(tree, unit)
    if not argv or os.path.basename(argv[0]) != "dockerd":
        return ""
    outcome = run([argv[0], "--validate", *argv[1:]])
    if outcome.status in (0, None) or NO_SUCH_FLAG in outcome.errors:
        return ""
    # It quotes both values of an option that is given twice, and those may be secret.
    return re.sub(r"(?s): \(from flag: .*", "", outcome.last_words())
