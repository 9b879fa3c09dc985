"""The modules that a plain snapshot does without, and that are imported only where they are needed."""

import importlib

NAMES = (
    ".change.rehearse",
    ".change.revert",
    ".change.transaction",
    ".collect.base_system",
    ".containers.from_inside",
    ".containers.image",
    ".containers.stored_containers",
    ".gpu.nvml_probe",
    ".journal.listing",
    ".kind.histories",
    ".kind.late_rollback",
    ".kind.uninstalls",
    ".verify.container_check",
    "gzip",
    "http.client",
    "urllib.parse",
)


def load_all() -> None:
    """Import them all now, for a caller that cannot count on reaching the standard library later."""
    for name in NAMES:
        importlib.import_module(name, __package__)
