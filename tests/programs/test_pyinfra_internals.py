"""Each internal name of pyinfra's that gpunode depends on, and that only one file depends on them."""

import ast
import importlib.metadata
import re
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from tests.support.project import PROJECT

SOURCE = PROJECT / "src/gpunode"
INTERNALS = SOURCE / "fleet/plugin/internals.py"
# What pyinfra documents for deploys, for its API and for the authors of connectors.
PUBLIC = re.compile(
    r"pyinfra(\.context|\.api(\.(connect|exceptions|output|util))?|\.connectors\.(base|local|ssh|util))?"
)
# Each name, with a piece of pyinfra's source that shows it to be used as we assume.
ASSUMED = {
    "pyinfra.api:Host.init": "self.connector = self.connector_cls(state, self)",
    "pyinfra.api:Host.run_shell_command": "self.connector.run_shell_command(",
    "pyinfra.api:State.get_op_data_for_host": "host: Host",
    "pyinfra.api.arguments:pop_global_arguments": "kwargs: dict[str, Any]",
    "pyinfra.api.facts:get_kwargs_str": "kwargs",
    "pyinfra.api.facts:_get_fact": "host.run_shell_command(",
    "pyinfra.api.operations:run_host_op": "host.executing_op_hash",
    "pyinfra.connectors.dockerssh:DockerSSHConnector": "self.ssh = SSHConnector(state, host)",
    "pyinfra.connectors.sshuserclient.client:AcceptNewPolicy": "append_hostkey(client, hostname, key)",
    "pyinfra.connectors.sshuserclient.client:append_hostkey": "client._host_keys_filename",
    "pyinfra.connectors.sshuserclient.client:SSHClient.connect": "self._ssh_config = config",
    "pyinfra.connectors.sshuserclient.client:get_ssh_config": "user_config_file",
    "paramiko:SSHClient.set_missing_host_key_policy": "self._policy = policy",
    "pyinfra_cli.cli:_main": " connect_all(state)",
    "pyinfra_cli.cli:_do_confirm": "Press enter",
    "pyinfra.api:State.set_stage": "self.current_stage = stage",
    "pyinfra_cli.cli:_set_verbosity": "state.print_noop_info = True",
    "pyinfra.api.operation:OperationMeta": "self._maybe_is_change = is_change",
    "pyinfra.api.operation:solve_operation_consistency": "host.op_hash_order.append(op_hash)",
    "pyinfra_cli.cli:cli.callback": " disconnect_all(state)",
    "pyinfra_cli.prints:print_state_operations": "jsonify(",
    "pyinfra_cli.inventory:make_inventory": "override_data",
    "pyinfra_cli.inventory:make_inventory_from_files": "override_data",
    "pyinfra_cli.util:exec_file": "filename",
    "pyinfra_cli.util:try_import_module_attribute": "raise_for_none",
}


@pytest.fixture(scope="module")
def sources():
    """In another process, since importing pyinfra's command patches this one."""
    program = (
        "import inspect, pkgutil, sys, pyinfra_cli\n"
        "print({name: inspect.getsource(pkgutil.resolve_name(name)) for name in sys.argv[1:]})"
    )
    return ast.literal_eval(subprocess.check_output([sys.executable, "-c", program, *ASSUMED], text=True))


@pytest.mark.parametrize("name", ASSUMED)
def test_pyinfra_still_has(sources, name):
    assert ASSUMED[name] in sources[name]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_no_other_file_imports_an_internal_module():
    found = {(path, module) for path in SOURCE.rglob("*.py") for module in imports_of(path)}
    reaching = {
        path for path, module in found if module.startswith("pyinfra") and not PUBLIC.fullmatch(module)
    }
    assert reaching == {INTERNALS}


def test_every_imported_package_is_declared_and_pyinfra_is_capped():
    def normal(name):
        return re.sub(r"[._]", "-", name.lower())

    declared = {
        normal(found.name): found
        for found in map(Requirement, importlib.metadata.requires("gpunode"))
        if not found.marker
    }
    modules = {module.partition(".")[0] for path in SOURCE.rglob("*.py") for module in imports_of(path)}
    owners = importlib.metadata.packages_distributions()
    foreign = modules - sys.stdlib_module_names - {"gpunode"}
    assert [module for module in foreign if not declared.keys() & set(map(normal, owners[module]))] == []
    major, minor = map(int, importlib.metadata.version("pyinfra").split(".")[:2])
    assert f"{major}.{minor + 1}" not in declared["pyinfra"].specifier
