"""What a plain snapshot does without, and so is imported inside the function that needs it."""

import importlib

NAMES = (
    *(".base_system", ".container_check", ".nvml_probe", ".rehearsal", ".revert", ".transaction"),
    ".stored_containers",
    *(".late_rollback", "gzip", "http.client", "urllib.parse"),
)


def load_all() -> None:
    """For whoever cannot count on reaching the standard library later."""
    for name in NAMES:
        importlib.import_module(name, __package__)
