"""The source of a `Fetch`: a URL, or a file on the controller."""

import posixpath
import re

from gpunode.errors import HostError
from gpunode.plan.bootstrap.actions import Fetch


def is_url(source: str) -> bool:
    return bool(re.match(r"(?i)[a-z]+://", source))


def checksum_in(listing: str, action: Fetch) -> str:
    name = posixpath.basename(action.source)
    line = re.search(rf"(?m)^([0-9a-fA-F]{{64}}) [ *](?:\./)?{re.escape(name)}\r?$", listing)
    if not line:
        raise HostError(f"{action.checksums} has no checksum for {name}")
    return line[1].lower()
