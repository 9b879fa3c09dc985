"""What the real ssh makes of the configuration that it is given. A relay stands in for each host."""

import os
import subprocess
import sys

import pytest

from gpunode.fleet.inventory.ansible.variables import pyinfra_host
from tests.support.fleets import reports
from tests.support.nodes import run, write_inventory

RELAY = "ProxyCommand sh -c 'echo called for %r at %h port %p >&2'\n"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh"


def messages(directory, hosts, **environment):
    inventory = write_inventory(directory / "inventory.py", hosts)
    found = reports(run("gpunode", "plan", inventory, "--json", env={**os.environ, **environment}))
    return {name: report["message"] for name, report in found.items()}


def test_the_inventory_wins_over_the_files_and_those_over_our_defaults(directory):
    (directory / "config").write_text(f"Include d/*\nHost *\n  User last\n  Port 3\n  {RELAY}")
    (directory / "d").mkdir()
    (directory / "d/a").write_bytes(b"Match originalhost a # caf\xe9\n  HostName 10.0.0.1\n  User first\n")
    (given := directory / "shared config").write_text(f"User given\nRemoteCommand tmux\n{RELAY}")
    given.chmod(0o666)
    hosts = {
        "a": {},
        "b": {"ssh_user": "ops", "ssh_port": 2222},
        "@openssh/c": {"ssh_config_file": str(given)},
    }
    assert [
        message.split(" kex_")[0].split(" Connection")[0] for message in messages(directory, hosts).values()
    ] == [
        "The host is unreachable: called for first at 10.0.0.1 port 3",
        "The host is unreachable: called for ops at b port 2222",
        "The host is unreachable: called for given at c port 22",
    ]


def test_bad_input_fails_its_own_host_and_is_named(directory):
    (directory / "config").write_text(
        f"Host circle\n  ProxyJump ring\nHost ring\n  ProxyJump circle\nHost *\n{RELAY}"
    )
    (directory / "bad").write_text("Port twenty\n")
    expected = {
        "bad": ({"ssh_config_file": f"{directory}/bad"}, f"for bad: {directory}/bad line 1: Bad port"),
        "absent": ({"ssh_config_file": f"{directory}/absent"}, f"{directory}/absent cannot be used"),
        "key": ({"ssh_key": "~/absent"}, "No such private key file: ~/absent"),
        "checking": ({"ssh_strict_host_key_checking": "maybe"}, "takes yes, accept-new or no, and not maybe"),
        "paramiko": (
            {"ssh_paramiko_connect_kwargs": {"sock": 1}},
            "has sock, which OpenSSH does not support",
        ),
        "tuned": ({"ssh_paramiko_connect_kwargs": {"banner_timeout": 9}}, "called for"),
        "circle": ({}, "to be reached through itself"),
        "option": ({"ssh_hostname": f"-oProxyCommand=touch {directory}/ran"}, ""),
    }
    found = messages(directory, {name: data for name, (data, _) in expected.items()})
    assert [name for name, (_, words) in expected.items() if words not in found[name]] == [], found
    assert not (directory / "ran").exists()


def test_a_controller_without_openssh_is_told_so(directory):
    assert "install the OpenSSH client" in messages(directory, {"a": {}}, PATH=str(directory))["a"]


def test_debug_shows_the_ssh_command_and_no_password(directory):
    (directory / "config").write_text(RELAY)
    passwords = ("--data", "ssh_password=hunter2", "--data", "_sudo_password=hunter2")
    for command in (["gpunode", "plan", "@openssh/a"], ["pyinfra", "@openssh/a", "deploys/verify.py"]):
        done = run(*command, *passwords, "--debug", env=os.environ)
        assert "ssh -N -S " in done.stderr and "hunter2" not in done.stdout + done.stderr
        assert "ssh -N" not in run(*command, env=os.environ).stderr


@pytest.mark.parametrize(
    ("arguments", "proxy"),
    [
        ("-J me@gate:23,inner", "proxyjump me@gate:23,inner"),
        ("-o ProxyJump=gate -o ProxyCommand=later", "proxyjump gate"),
        ('-o ProxyCommand="ssh -W %h:%p -q gate"', "proxycommand ssh -W %h:%p -q gate"),
    ],
)
def test_ansibles_jump_holds_for_the_host_alone_beside_the_users_config(directory, arguments, proxy):
    def options(name):
        lines = subprocess.check_output(["ssh", "-G", "-T", "-F", file, name], text=True).splitlines()
        return {
            line for line in lines if line.startswith(("hostname ", "port ", "user ", "proxyj", "proxyc"))
        }

    (directory / "config").write_text("User everywhere\nHost gate\n  HostName 10.0.0.9\n")
    variables = {"ansible_host": "10.0.0.1", "ansible_port": 2222, "ansible_ssh_common_args": arguments}
    file = pyinfra_host("a", variables, {})[1]["ssh_config_file"]
    assert options("10.0.0.1") == {"hostname 10.0.0.1", "port 2222", "user everywhere", proxy}
    assert options("gate") == {"hostname 10.0.0.9", "port 22", "user everywhere"}


WITHOUT_GEVENTS_PATCH = """
import subprocess, threading
from gpunode.transport.process import Process
own = subprocess.Popen("sleep 0.1; exit 7", shell=True)
def run():
    print(Process(["sh", "-c", "sleep 0.3; exit 3"]).wait())
run()
(thread := threading.Thread(target=run)).start()
thread.join()
print(own.wait())
"""


def test_a_program_that_uses_pyinfra_as_a_library_keeps_its_own_children():
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_GEVENTS_PATCH]).split() == [
        b"3",
        b"3",
        b"7",
    ]
