"""Every use of pyinfra's internals, for which it has no hook or public call. Each name has a test.

pyinfra is capped at the minor release on which those tests pass. `pyinfra_cli` is imported only where it is
used, since importing it patches the standard library for gevent.
"""

import logging
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import pyinfra
from pyinfra.api import Host, Inventory, State, facts
from pyinfra.api.arguments import pop_global_arguments
from pyinfra.api.operation import OperationMeta
from pyinfra.api.state import StateStage
from pyinfra.connectors import dockerssh
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.sshuserclient.client import AcceptNewPolicy, get_ssh_config

from gpunode.fleet.plugin import exits, passwords, printing
from gpunode.transport.ssh.connector import OpenSSHConnector


@cache
def patch_pyinfra() -> None:
    """Replace names in pyinfra for the rest of the run: for OpenSSH, the reports, passwords and exits."""
    init, set_stage = Host.init, State.set_stage

    def init_with_openssh(host: Host, state: State) -> None:
        if host.connector_cls is SSHConnector:
            host.connector_cls = OpenSSHConnector
        init(host, state)

    def set_stage_after_plans(state: State, stage: StateStage) -> None:
        if stage is StateStage.Execute:
            printing.flush(state)
        set_stage(state, stage)

    replacements: list[tuple[Any, str, Any]] = [
        (Host, "init", init_with_openssh),
        (State, "set_stage", set_stage_after_plans),
        (dockerssh, "SSHConnector", OpenSSHConnector),
        (facts, "get_kwargs_str", partial(passwords.described, facts.get_kwargs_str)),
    ]
    if command := sys.modules.get("pyinfra_cli.cli"):
        prints = sys.modules["pyinfra_cli.prints"]
        replacements += [
            (command, "connect_all", exits.connect),
            (command, "disconnect_all", exits.disconnect),
            (command, "_do_confirm", partial(printing.confirm_after_plans, command._do_confirm)),
            (prints, "jsonify", partial(passwords.dumped, prints.jsonify)),
        ]
    for owner, name, value in replacements:
        setattr(owner, name, value)
    pyinfra.logger.addFilter(passwords.mask_arguments)
    pyinfra.logger.addFilter(printing.drop_routine_lines)
    if pyinfra.is_cli:
        exits.take_signals()  # Already now, since a large inventory takes a while yet to load.
        ours = logging.getLogger("gpunode")  # So that pyinfra's --debug shows our log too.
        ours.handlers, ours.level, ours.propagate = pyinfra.logger.handlers, pyinfra.logger.level, False


def arguments_of(host: Host) -> Mapping[str, Any]:
    """Return the global arguments in force for a host, such as `_sudo`, inside an operation or not."""
    return host.current_op_global_arguments or pop_global_arguments(host.state, host, {})[0]


def ignores_errors(host: Host) -> bool:
    """Return whether the operation that is being executed has `_ignore_errors`."""
    assert host.executing_op_hash
    operation = host.state.get_op_data_for_host(host, host.nested_executing_op_hash or host.executing_op_hash)
    return bool(operation.global_arguments["_ignore_errors"])


def operations_so_far(host: Host) -> list[tuple[str, OperationMeta, bool]]:
    """Return each operation that a host has been given: its name, its result, and whether it may change."""
    found = []
    for key in host.op_hash_order:
        if operation := host.state.ops[host].get(key):
            meta, name = operation.operation_meta, ", ".join(sorted(host.state.op_meta[key].names))
            # Under -y it is None, since pyinfra has not looked.
            found.append((name, meta, meta._maybe_is_change is not False))
    return found


def replace_next_command(host: Host, run: Callable[[dict[str, Any]], Any]) -> None:
    """Have the host's next shell command answered by `run`, which gets that command's global arguments."""

    def run_instead(command: object, **arguments: Any) -> Any:
        del host.run_shell_command
        return run(arguments)

    host.run_shell_command = run_instead  # type: ignore[method-assign]


def key_written_by_paramiko(host: Host) -> tuple[str, bytes] | None:
    """Return the file and the line, if pyinfra's own login has added this host's key to `known_hosts`."""
    client, data = getattr(host.connector, "client", None), host.connector.data
    if type(host.connector) is not SSHConnector or not client:
        return None
    key = getattr(client.get_transport(), "host_key", None)  # Also of a login that failed afterwards.
    if not key or not isinstance(client._policy, AcceptNewPolicy):
        return None
    name, port = data["ssh_hostname"] or host.name, client._ssh_config["port"]
    if config := get_ssh_config(data["ssh_config_file"]):
        name = config.lookup(name)["hostname"]
    name = name if port == 22 else f"[{name}]:{port}"
    if client.get_host_keys().lookup(name) is not None:
        return None
    return client._host_keys_filename, f"{name} {key.get_name()} {key.get_base64()}\n".encode()


def switch_to_openssh(host: Host) -> None:
    """Close pyinfra's own SSH connection to a host, and give the host our connector."""
    host.connector.disconnect()
    if client := getattr(host.connector, "client", None):
        client.close()
    host.connector_cls = OpenSSHConnector
    host.connector = OpenSSHConnector(host.state, host)


def run_config_file(path: str) -> None:
    """Run a `config.py` as the `pyinfra` command does."""
    from pyinfra_cli.util import exec_file

    exec_file(path)


def make_inventory(target: str, data: dict[str, Any], is_ssh_alias: bool) -> Inventory:
    """Load a target as the `pyinfra` command does, but also take an SSH alias, which need not resolve."""
    from pyinfra_cli import inventory
    from pyinfra_cli.util import try_import_module_attribute

    is_host = is_ssh_alias and try_import_module_attribute(target, raise_for_none=False) is None
    make = inventory.make_inventory_from_files if is_host else inventory.make_inventory
    loaded: Inventory = make(target, cwd=os.getcwd(), override_data=data)
    return loaded
