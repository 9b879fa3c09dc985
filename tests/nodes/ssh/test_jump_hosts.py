"""`~/.ssh/config` and jump hosts. The target is a port of the jump host's own loopback."""

import os
import re
import subprocess

import pytest

from tests.support.fleets import logins, ports, replay_answers, reports
from tests.support.nodes import run, write_inventory

pytestmark = pytest.mark.lab

CONFIG = """
Include config.d/*
Host inner inner-*
    ProxyJump gate
Host twice
    ProxyJump gate,{user}@again:22
Host again 127.0.0.1
    HostName 127.0.0.1
Host piped
    ProxyCommand ssh -F {home}/.ssh/config -W %h:%p gate
Host bad-pipe
    ProxyCommand sh -c 'echo no such relay >&2'
Host behind-dead-*
    ProxyJump 127.0.0.1:{closed}
Host no-route
    ProxyJump gate
    Port 1
Host circle
    ProxyJump circle
Host strict
    ProxyJump gate
    StrictHostKeyChecking yes
    UserKnownHostsFile /dev/null
Host *
    HostName 127.0.0.7
    Port 2222
    User {user}
    IdentityFile ~/.ssh/absent
    HashKnownHosts no
    UpdateHostKeys no
    KexAlgorithms curve25519-sha256
    IdentityFile {key}
    UserKnownHostsFile {home}/.ssh/known_hosts
    StrictHostKeyChecking accept-new
"""


@pytest.fixture
def behind(boot, tmp_path, monkeypatch):
    bench = boot("containerd-1.7")
    data = bench.node.host_data
    listening = "ListenAddress 0.0.0.0:22\nListenAddress 127.0.0.7:2222\n"
    bench.write("/etc/ssh/sshd_config.d/inner.conf", listening)
    bench.sh("systemctl restart ssh")
    (directory := tmp_path / ".ssh/config.d").mkdir(parents=True)
    (directory / "gate").write_text(f"Host gate\n    HostName {data['ssh_hostname']}\n    Port 22\n")
    with ports() as (closed, _):
        config = CONFIG.format(home=tmp_path, user=data["ssh_user"], key=data["ssh_key"], closed=closed)
        (tmp_path / ".ssh/config").write_text(config)
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        yield bench


def cold(program, *arguments):
    return run(program, *arguments, env=os.environ)


@pytest.mark.extended
def test_the_command_line_through_a_jump_host(behind, tmp_path):
    replay_answers(behind)
    before = logins(behind)
    assert reports(cold("gpunode", "plan", "inner", "--sudo", "--json"))["inner"]["status"] == "pending"
    assert logins(behind) - before == 2

    good = [*(f"inner-{number}" for number in range(10)), "twice", "piped"]
    bad = {
        "bad-pipe": "no such relay",
        "behind-dead-1": "the jump host 127.0.0.1: ",
        "behind-dead-2": "Connection refused",
        "no-route": "Session open refused by peer",
        "circle": "the jump host circle is configured to be reached through itself",
        "strict": "host key is known for [127.0.0.7]:2222",
    }
    done = cold("gpunode", "plan", ",".join([*good, *bad]), "--sudo", "--json")
    found = reports(done)
    assert [name for name, one in found.items() if one["status"] == "pending"] == good, found
    assert [name for name, words in bad.items() if words not in found[name]["message"]] == [], found
    assert "Traceback" not in done.stderr
    # One for each host, and one each for the gate, the second hop, and the ProxyCommand's own ssh.
    assert logins(behind) - before - 2 == len(good) + 3
    names = [line.split()[0] for line in (tmp_path / ".ssh/known_hosts").read_text().splitlines()]
    assert sorted(names) == ["127.0.0.1", behind.node.host_data["ssh_hostname"], "[127.0.0.7]:2222"]

    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "other"], check=True)
    for name in ("[127.0.0.7]:2222", behind.node.host_data["ssh_hostname"]):
        (tmp_path / ".ssh/known_hosts").write_text(f"{name} {(tmp_path / 'other.pub').read_text()}")
        message = reports(cold("gpunode", "plan", "inner", "--json"))["inner"]["message"]
        assert f"Host key for {name} has changed" in message


@pytest.mark.extended
def test_the_deploys_through_a_jump_host(behind, tmp_path):
    inventory = write_inventory(tmp_path / "i.py", {"inner": {"_sudo": True}, "piped": {"_sudo": True}})
    (tmp_path / "impatient.py").write_text(
        "from gpunode.deploys import gpu_node\n"
        "from gpunode.report import progress\n"
        "progress.FIRST_SECONDS = 0.1\n"
        "gpu_node()\n"
    )
    log = cold("pyinfra", inventory, tmp_path / "impatient.py", "-y").stderr
    assert "2 hosts: 2 to change." in log and behind.lists_gpus(), log
    assert "wave 1, 0 of 2 hosts done; 1 in flight: inner" in log
    # It is the same node, so it has been fixed by its turn.
    assert re.search(r"piped\s+Failed. The host was not changed: the changes that it needs differ", log)
