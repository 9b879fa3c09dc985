"""A host of pyinfra's as a target of the runner."""

from collections.abc import Mapping
from typing import Any

from pyinfra.api import Host
from pyinfra.api.exceptions import PyinfraError

from gpunode.errors import HostError
from gpunode.fleet import saved_plans
from gpunode.fleet.install.executor import HostInstaller
from gpunode.fleet.lock import HostLock
from gpunode.fleet.plugin import internals, late
from gpunode.fleet.runner import Target
from gpunode.fleet.session import Session
from gpunode.kube.nodes import NODE_KEY
from gpunode.model.settings import Settings
from gpunode.transport.live import LiveTransport, read_seconds


class LiveTarget(Target):
    """Logs in when a session is opened."""

    settings: Settings

    def __init__(self, host: Host, settings: Settings) -> None:
        self.host, self.settings = host, settings
        self.address = str(host.data.get("ssh_hostname") or host.data.get(NODE_KEY) or "")

    def open(self) -> Session:
        try:
            self.host.connect(show_errors=False, raise_exceptions=True)
        except PyinfraError as error:
            raise HostError(f"the host is unreachable: {error}") from None
        return open_session(self.host, self.settings)


def settings_of(host: Host, **overrides: object) -> Settings:
    """Return a host's settings, with those `overrides` that are not None. Raise `GpunodeError` if bad."""
    read_seconds(host.data.get("_timeout"))
    given = {key: value for key, value in overrides.items() if value is not None}
    explicit = {**host.inventory.get_override_data(), **given}
    return saved_plans.settings_for(host.state, {**host.data.dict(), **given}, explicit, host.name)


def open_session(host: Host, settings: Settings, arguments: Mapping[str, Any] | None = None) -> Session:
    """Return a session on a connected host. `arguments` are pyinfra's, by default those in force here."""
    late.log_in_again(host)
    transport = LiveTransport(host, arguments or internals.arguments_of(host))
    session = Session(host.name, transport, settings)
    lock = HostLock(transport, settings.package_lock_timeout, lambda line: session.log(line))
    session.locked = lock.held
    session.installer = HostInstaller(transport, lock, settings, lambda line: session.log(line))
    return session
