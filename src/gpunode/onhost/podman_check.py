"""Runs the probe through `podman run`, with all of Podman's state in a folder that is then removed."""

import json
import os
import re
from typing import Any, Dict, List

from .commands import run
from .driver import probe_answer

API = "podman"
FIRST_WITH_CDI = (4, 1)
ALL_GPUS = "nvidia.com/gpu=all"
# Every Podman shares the locks in /dev/shm, and leaves mounts and caches outside its own folders.
APART = """
for name in /dev/shm /var/lib/containers; do
    [ ! -d $name ] || { mkdir -p "$0$name" && mount --bind "$0$name" $name; } || exit
done
exec "$@"
"""


def command(program: str, folder: str) -> List[str]:
    """With the user's configuration, but none of the user's storage."""
    return [
        *("unshare", "--mount", "--propagation=slave", "sh", "-c", APART, folder, program),
        *("--{0}={1}/{0}".format(name, folder) for name in ("root", "runroot", "tmpdir")),
        *("--storage-driver=vfs", "--events-backend=none"),
    ]


def _request(program: str) -> str:
    version = re.search(r"(\d+)\.(\d+)\.\d+", run([program, "--version"]).output)
    if version and (int(version.group(1)), int(version.group(2))) < FIRST_WITH_CDI:
        return "--env=NVIDIA_VISIBLE_DEVICES=all"  # For the legacy hook.
    return "--device=" + ALL_GPUS


def run_bundle(program: str, folder: str, wants_gpus: bool, seconds: int) -> Dict[str, Any]:
    """`inside` or `error`, for the bundle in `folder`."""
    with open(os.path.join(folder, "config.json")) as file:
        bundle = json.load(file)
    argv = [
        *command(program, folder),
        *("run", "--rm", "--name=" + os.path.basename(folder), "--network=none", "--log-driver=none"),
        *("--cap-drop=all", "--security-opt=no-new-privileges", "--security-opt=label=disable"),
        *(
            "--volume={source}:{destination}:ro".format(**mount)
            for mount in bundle["mounts"]
            if mount["type"] == "bind" and mount["source"] != "/dev/null"
        ),
        *(
            "--env=" + one
            for one in bundle["process"]["env"]
            if not one.startswith("NVIDIA_VISIBLE_DEVICES=")
        ),
        *([_request(program)] if wants_gpus else []),
        *("--rootfs", bundle["root"]["path"], *bundle["process"]["args"]),
    ]
    outcome = run(argv, seconds)
    answer = probe_answer(outcome.output)
    return {"inside": answer} if answer else {"error": outcome.last_words()}
