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

    def locked(self) -> AbstractContextManager[None]:
        """Keep other runs off the host, and wait for its own package managers to finish."""

    def perform(self, action: Action) -> None:
        """Only while locked."""
