"""Running a node's own programs on this machine's kernel, which is far faster than emulating them."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lab.commands import run

_MOUNT = """
mkdir "$SCRATCH/work" "$SCRATCH/root"
cd "$SCRATCH"
mount -t overlay overlay -o "volatile,lowerdir=$LOWER,upperdir=$UPPER,workdir=work" root
mount -t proc -o ro proc root/proc
env -i PATH=/usr/sbin:/usr/bin chroot root sh -ec "$SCRIPT"
umount root/proc
"""


def run_in(layers: Sequence[Path], upper: Path, script: str, then: Sequence[str | Path] = ()) -> None:
    """Run a script in `upper` laid over the layers, the first of which is the highest. It writes to `upper`.

    `then` is a command of this machine's, which finds the merged tree at ./root.
    """
    with tempfile.TemporaryDirectory(dir=upper.parent) as scratch:
        env = {"SCRATCH": scratch, "LOWER": ":".join(map(str, layers)), "UPPER": str(upper), "SCRIPT": script}
        run("unshare", "--mount", "sh", "-ec", f'{_MOUNT}"$@"', "sh", *then, env={**os.environ, **env})
