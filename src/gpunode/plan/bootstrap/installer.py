"""What a session needs in order to do actions. A tree of files and a saved snapshot have none."""

from contextlib import AbstractContextManager
from typing import Protocol

from gpunode.plan.bootstrap.actions import Action
from gpunode.plan.bootstrap.probe import Probe


class Installer(Protocol):
    """Whatever fails raises `HostError`."""

    def probe(self) -> Probe: ...

    def is_controller(self, boot_id: str) -> bool: ...

    def check(self, action: Action) -> None:
        """What can be told of it on the controller alone."""

    def holding_host(self) -> AbstractContextManager[None]:
        """No other run changes the host within this."""

    def locked(self) -> AbstractContextManager[None]:
        """As `holding_host`, and once the host's own package managers have finished."""

    def perform(self, action: Action) -> None:
        """Only while locked."""
