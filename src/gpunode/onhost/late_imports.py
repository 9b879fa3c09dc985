"""What a plain snapshot does without, and so is imported inside the function that needs it."""

import importlib

NAMES = (
    ".change.rehearse",
    ".change.revert",
    ".change.transaction",
    ".collect.base_system",
    ".containers.stored_containers",
    ".gpu.nvml_probe",
    ".kind.late_rollback",
    ".verify.container_check",
    "gzip",
    "http.client",
    "urllib.parse",
)


def load_all() -> None:
    """For whoever cannot count on reaching the standard library later."""
    for name in NAMES:
        importlib.import_module(name, __package__)
