"""The commands of pyinfra's own operations, for us to run.

pyinfra would put the sudo password on their command lines, and take a failed fact for an empty one.
"""

from collections.abc import Callable
from typing import Any

from pyinfra.api import FactBase, StringCommand
from pyinfra.context import ctx_host
from pyinfra.facts.systemd import SystemdStatus

from gpunode.errors import HostError
from gpunode.transport.base import Transport


class _Facts:
    """All that those operations ask of a host."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def noop(self, description: str) -> None:
        pass

    def get_fact(self, kind: type[FactBase[Any]], **arguments: Any) -> Any:
        fact = kind()
        if not isinstance(fact, SystemdStatus):
            # The stage has chosen the packages. Leaving one out would split its transaction, and
            # dnf.packages takes any installed version for the one that is asked for.
            return fact.default()
        result = self._transport.run_script(fact.command(**arguments).get_raw_value())
        if result.status:
            raise HostError(f"systemd could not be asked:\n{result.last_words()}")
        return fact.process(result.output.splitlines())


def commands(
    transport: Transport, operation: Callable[..., Any], *arguments: Any, **options: Any
) -> list[str]:
    previous = ctx_host.get()
    ctx_host.set(_Facts(transport))
    try:
        found = list(operation._inner(*arguments, **options))  # type: ignore[attr-defined]
    finally:
        ctx_host.set(previous)
    return [
        one if isinstance(one, str) else one.get_raw_value()
        for one in found
        if isinstance(one, str | StringCommand)
    ]
