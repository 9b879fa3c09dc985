"""Has `nvidia-ctk` print a CDI spec. It starts NVML, so it runs with the same precautions as the probe."""

import json
import shlex
import sys
from typing import Any, Dict

from ..system.commands import run
from ..system.tree import MAX_FILE_BYTES
from .driver import NVML_SECONDS, main_nodes


def generate(command: str, driver: Dict[str, Any], probe: str) -> Dict[str, str]:
    """Return `text` or `error`. `command` may begin with variables; `driver` is from `driver.describe`."""
    if not driver["loaded"] or not driver["library"] or "error" in driver["nvml"]:
        return {"error": "it was not run, because the driver is not loaded or NVML fails"}
    # Nodes that /dev lacks are in the child's own /dev, so the spec is right for the host once it has them.
    lacking = [node for node in main_nodes(driver["devices"]) if node["state"] != "node"]
    argv = [sys.executable, "-I", "-S", "-", "run", json.dumps(lacking), "env", *shlex.split(command)]
    outcome = run(argv, NVML_SECONDS, stdin=probe)
    if outcome.status != 0:
        return {"error": outcome.stderr_tail().splitlines()[-1]}
    if len(outcome.output) > MAX_FILE_BYTES:
        return {"error": f"it printed more than {MAX_FILE_BYTES >> 20} MiB"}
    return {"text": outcome.output}
