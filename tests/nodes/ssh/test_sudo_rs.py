"""sudo-rs, which words its prompt and its errors in its own way, on a node with the Rust coreutils."""

import sys

import pexpect
import pytest

import lab
from tests.support.fleets import reports
from tests.support.nodes import BIN, run, write_inventory
from tests.support.project import PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.extended]

WITH_PASSWORD = {"ssh_user": lab.PASSWORD_USER, "_sudo_password": lab.SUDO_PASSWORD}
PLANNED = "This host runs Ubuntu 26.04"
STOCK_OPERATIONS = """
import io
from pyinfra import host
from pyinfra.operations import files, python

def check():
    def run(command, **arguments):
        sudo = dict(_sudo=True, _sudo_password=host.data.get("_sudo_password"))
        is_done, output = host.connector.run_shell_command(command, **sudo, **arguments)
        assert is_done, output.output_lines
        return [line.strip() for line in output.output_lines if line.strip()]

    assert run("sudo --version")[0].startswith("sudo-rs") and "uutils" in run("cat --version")[0]
    assert run("id -un >&2") == ["root"]
    assert run("test -t 1 && id -un", _get_pty=True) == ["root"]
    # su asks root for no password, so none may be sent.
    assert run("cat", _stdin="input", _su_user="root", _su_password="of-su") == ["input"]
    assert "root" in run("id -un", _sudo_user="nobody", _su_user="root", _su_password="of-su")

python.call(check)
files.put(io.BytesIO(bytes(range(256)) * 4000), "/root/it's $here")
files.get("/root/it's $here", host.data.copy)
"""


def test_each_login_gets_its_plan_or_the_cause(boot, tmp_path):
    bench = boot("bare-ubuntu26")
    logins = {
        "free": {},
        "right": WITH_PASSWORD,
        "login": {**WITH_PASSWORD, "_use_sudo_login": True},
        "environment": {**WITH_PASSWORD, "_preserve_sudo_env": True},
        "wrong": {**WITH_PASSWORD, "_sudo_password": "not-the-password"},
        "missing": {"ssh_user": lab.PASSWORD_USER},
    }
    hosts = {name: {**bench.node.host_data, **login} for name, login in logins.items()}
    inventory = write_inventory(tmp_path / "i.py", hosts)
    # With no terminal to ask on, whether or not pytest has one.
    found = reports(run("gpunode", "bootstrap", inventory, "--dry", "--json", start_new_session=True))
    assert [name for name in hosts if PLANNED in str(found[name])] == list(logins)[:4], found
    assert "sudo needs a password" in found["missing"]["message"]
    assert found["wrong"]["message"].splitlines()[:2] == [
        "sudo refused to run with the given password:",
        "sudo: Authentication failed, try again.",
    ]
    assert bench.sh("journalctl --sync; journalctl -q | grep -c 'sudo:auth): authentication failure'") == "1"


def test_a_command_gets_neither_the_prompt_nor_a_password(boot, tmp_path):
    bench = boot("bare-ubuntu26")
    bench.sh("echo root:of-su | chpasswd; echo Defaults pwfeedback >/etc/sudoers.d/feedback")
    (deploy := tmp_path / "deploy.py").write_text(STOCK_OPERATIONS)
    data = {**bench.node.host_data, **WITH_PASSWORD, "copy": str(tmp_path / "copy")}
    done = run("pyinfra", write_inventory(tmp_path / "i.py", {"@openssh/any": data}), deploy, "-y")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "copy").read_bytes() == bytes(range(256)) * 4000


def test_the_password_is_asked_for_on_the_node_itself(boot):
    binds = {path: path for path in map(str, {PROJECT, sys.prefix, sys.base_prefix}) if path != "/usr"}
    bench = boot("bare-ubuntu26", binds=binds)
    bench.sh("chmod o+x /root")  # Python may be under it.
    command = f"cd; PYTHONPATH={PROJECT}/src {BIN}/gpunode bootstrap @local --sudo --dry"
    login = ["-t", "-F", str(bench.node.ssh_config), "-l", lab.PASSWORD_USER, bench.node.name, command]
    with pexpect.spawn("ssh", login, timeout=120, encoding="utf-8") as terminal:
        terminal.expect("sudo password: ")
        terminal.sendline(lab.SUDO_PASSWORD)
        said = terminal.read()
    assert PLANNED in said and lab.SUDO_PASSWORD not in said, said
