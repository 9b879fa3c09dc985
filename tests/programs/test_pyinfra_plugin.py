"""The plug-in: which runs it acts on, and how the `pyinfra` command then exits."""

import signal
import socket
import subprocess

import pytest

from gpunode.fleet.plugin.usage import uses_gpunode
from tests.support.nodes import BIN, run, write_inventory
from tests.support.project import PROJECT

WAITING = """
import time
from pyinfra.operations import python
import gpunode.deploys

def wait(state=None, host=None):
    try:
        print("waiting", flush=True)
        time.sleep(600)
    finally:
        time.sleep(0.1)
        print("cleaned up", flush=True)

{}
"""


@pytest.mark.parametrize(
    ("text", "uses"),
    [
        ("from gpunode.deploys import gpu_node", True),
        ("from gpunode import facts", True),
        ("if True:\n    import os, gpunode.operations as gpu", True),
        ("local.include('tasks/gpu.py')", True),
        ("from tasks import (\n    gpu,\n)", True),
        ("import beside", True),
        ("import deploy\n# import gpunode\nserver.hostname('gpunode-01')", False),
    ],
)
def test_a_run_uses_gpunode_if_a_deploy_or_what_it_loads_imports_it(tmp_path, monkeypatch, text, uses):
    monkeypatch.chdir(tmp_path)
    files = {"site/deploy.py": text, "site/beside.py": "import tasks.gpu", "tasks/gpu.py": "import gpunode"}
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    assert uses_gpunode(["site/deploy.py"]) is uses


def test_a_function_or_fact_on_the_command_line_counts_too():
    assert uses_gpunode(["fact", "gpunode.facts.Gpus"]) and not uses_gpunode(["exec", "gpunode", "doctor"])


@pytest.mark.parametrize(("first_line", "connector"), [("", "SSH"), ("import gpunode.deploys", "OpenSSH")])
def test_a_bare_name_gets_openssh_only_in_a_run_that_uses_gpunode(tmp_path, first_line, connector):
    (deploy := tmp_path / "deploy.py").write_text(
        f"{first_line}\nimport sys\nfrom pyinfra import inventory\n"
        "print(type(inventory.get_host('bare').connector).__name__, 'gpunode.model' in sys.modules)\n"
    )
    inventory = write_inventory(tmp_path / "i.py", {"@local": {}, "bare": {}})
    done = run("pyinfra", inventory, deploy, "-y", "--limit", "@local", input="")
    assert done.stdout.split() == [f"{connector}Connector", str(bool(first_line))], done.stderr


def started(*command):
    return subprocess.Popen(
        [BIN / command[0], *command[1:]],
        cwd=PROJECT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize(
    ("last_line", "flags", "number"),
    [
        ("wait()", [], signal.SIGINT),
        ("python.call(wait)", ["--no-wait"], signal.SIGTERM),
        pytest.param("python.call(wait)", ["--serial"], signal.SIGHUP, marks=pytest.mark.extended),
    ],
)
def test_a_signal_lets_the_work_clean_up_and_sets_the_exit_status(tmp_path, last_line, flags, number):
    (deploy := tmp_path / "deploy.py").write_text(WAITING.format(last_line))
    with started("pyinfra", "@local", deploy, "-y", *flags) as controller:
        assert controller.stdout.readline() == "waiting\n"
        controller.send_signal(number)
        output, errors = controller.communicate(timeout=60)
    assert (controller.returncode, output) == (128 + number, "cleaned up\n") and "Traceback" not in errors


@pytest.mark.parametrize(
    ("command", "number"),
    [(["pyinfra", "{}", "deploys/verify.py"], signal.SIGINT), (["gpunode", "verify", "{}"], signal.SIGTERM)],
)
def test_a_signal_during_the_logins(tmp_path, command, number):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        hosts = {"a": {"ssh_hostname": "127.0.0.1", "ssh_port": silent.getsockname()[1]}}
        inventory = write_inventory(tmp_path / "i.py", hosts)
        with started(*(word.format(inventory) for word in command)) as controller, silent.accept()[0]:
            controller.send_signal(number)
            errors = controller.communicate(timeout=60)[1]
    assert controller.returncode == 128 + number and "Traceback" not in errors


@pytest.mark.parametrize("target", [["inventory.py", "--limit", "nobody"], ["inventories/invntory.py"]])
def test_a_run_on_no_host_fails(target):
    done = run("pyinfra", *target, "deploys/verify.py", "--dry")
    assert done.returncode == 1 and "No host matched" in done.stderr, done.stderr


@pytest.mark.parametrize(("arguments", "status"), [("", 1), ("_ignore_errors=True", 0)])
def test_a_failure_under_no_wait_counts(tmp_path, arguments, status):
    (deploy := tmp_path / "deploy.py").write_text(
        f"from gpunode import operations\noperations.verified(_shell_executable='false', {arguments})\n"
    )
    done = run("pyinfra", "@local", deploy, "-y", "--no-wait")
    assert done.returncode == status and "gave no answer" in done.stderr, done.stderr


def test_a_run_that_is_declined_fails():
    done = run("pyinfra", "@local", "deploys/verify.py", input="no\n")
    assert done.returncode == 1 and "was not confirmed" in done.stderr, done.stderr


def test_a_fact_that_fails_on_the_command_line_counts():
    done = run("pyinfra", "@local", "fact", "gpunode.facts.Gpus", "--data", "gpu_count=many")
    assert done.returncode == 1 and "gpu_count" in done.stderr, done.stderr
