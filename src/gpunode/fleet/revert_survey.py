"""Finds the latest run among the hosts of a `pyinfra` run, before the first of them plans its revert."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from gevent.lock import Semaphore
from gevent.pool import Pool
from pyinfra.api import Host, State
from pyinfra.context import ctx_host, ctx_state

from gpunode.errors import HostError
from gpunode.fleet import pyinfra_steps
from gpunode.fleet.connect import arguments_of, has_any_of, open_session
from gpunode.fleet.pyinfra_runner import SUDO_KEYS
from gpunode.onhost.journal.journal import DIRECTORY
from gpunode.plan.revert import latest_run

# A host with neither has no journal, nor kind nodes that could have one. It is not asked for root.
TRACES = (DIRECTORY, "/var/run/docker.sock")

_chosen: WeakKeyDictionary[State, latest_run.Choice] = WeakKeyDictionary()
_lock = Semaphore()


def latest_for(host: Host) -> latest_run.Choice | None:
    """Returns None where `host` is the only one, whose own snapshot then tells."""
    state = host.state
    hosts = [one for one in state.inventory if state.is_host_in_limit(one)]
    if len(hosts) == 1:
        return None
    arguments, own = arguments_of(host), host.data.dict()
    from_deploy = {key: arguments[key] for key in SUDO_KEYS if arguments.get(key) and key not in own}
    with _lock:
        if state not in _chosen:
            found = Pool(state.config.PARALLEL).map(lambda one: _last_runs(one, from_deploy), hosts)
            _chosen[state] = latest_run.choose(dict(zip((one.name for one in hosts), found, strict=True)))
    return _chosen[state]


def _last_runs(host: Host, from_deploy: Mapping[str, Any]) -> list[latest_run.LastRun] | HostError:
    if host not in host.state.activated_hosts:
        return HostError("it is not connected")
    with ctx_state.use(host.state), ctx_host.use(host):
        if not has_any_of(host, TRACES):
            return []
        added = {key: value for key, value in from_deploy.items() if key not in host.data.dict()}
        try:
            return open_session(
                host, pyinfra_steps.checked_settings(host), {**arguments_of(host), **added}
            ).last_runs()
        except HostError as error:
            return error
