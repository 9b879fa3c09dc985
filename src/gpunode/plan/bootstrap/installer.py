"""The interface through which a session performs actions. Trees and saved snapshots have no installer."""

from contextlib import AbstractContextManager
from typing import Protocol

from gpunode.plan.bootstrap.actions import Action
from gpunode.plan.bootstrap.probe import Probe


class Installer(Protocol):
    """The performer of one host's actions. Every failure raises `HostError`."""

    def probe(self) -> Probe: ...

    def is_controller(self, boot_id: str) -> bool: ...

    def check(self, action: Action) -> None:
        """Raise if the controller alone can tell that the action would fail."""

    def locked(self) -> AbstractContextManager[None]:
        """Keep other runs off the host, and wait for its own package managers to finish."""

    def perform(self, action: Action) -> None:
        """Perform an action. Call this only within `locked`."""
