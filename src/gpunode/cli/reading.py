"""What the commands that change nothing share. Only a host's report outlives its turn."""

from collections.abc import Callable

from gpunode.cli.sources import Hosts
from gpunode.errors import HostError
from gpunode.fleet.session import Session
from gpunode.report import build
from gpunode.report.model import HostReport


def reports_of(hosts: Hosts, read: Callable[[Session], HostReport]) -> list[HostReport]:
    return [
        build.failed(name, str(result)) if isinstance(result, HostError) else result
        for name, result in hosts.each(read).items()
    ]
