"""`known_hosts` and `~/.ssh/config`, as OpenSSH's own programs read them for us."""

import os
import subprocess
import sys

import pytest
from paramiko import ECDSAKey, HostKeys, SSHException

from gpunode.errors import HostError
from gpunode.fleet.inventory.ansible.variables import pyinfra_host
from gpunode.transport.ssh import host_keys, known_hosts
from gpunode.transport.ssh.host_keys import HostKeyCheck, Login
from gpunode.transport.ssh.jumps import parse_hop, way_through
from gpunode.transport.ssh.options import chosen_files, filled_in, options_of, proxy_of

OLD, NEW = ECDSAKey.generate(), ECDSAKey.generate()


def line(names, key):
    return f"{names} {key.get_name()} {key.get_base64()}"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    monkeypatch.setattr(host_keys, "_first_seen", {})
    options_of.cache_clear()
    return tmp_path / ".ssh"


def check(name="gpu-1", checking=None):
    return HostKeyCheck(Login(name), checking, None)


def shown(check, key):
    check.missing_host_key(None, "", key)


def test_each_name_gets_its_own_keys_whatever_else_the_file_holds(tmp_path):
    lines = [
        line("@cert-authority *", NEW),
        line("# a", NEW),
        line("|1|torn", NEW),
        line("a,[b]:2222\t", OLD) + " a comment",
        line(HostKeys.hash_host("c"), NEW),
        line("d*,!d2", OLD),
        line("a", NEW),
    ]
    (file := tmp_path / "known").write_text("\r\n".join(lines))
    found = {
        name: [one.key.text for one in known_hosts.entries(name, [str(file)]) if not one.marker]
        for name in ("a", "[b]:2222", "b", "c", "d1", "d2")
    }
    old, new = OLD.get_base64(), NEW.get_base64()
    assert found == {"a": [old, new], "[b]:2222": [old], "b": [], "c": [new], "d1": [old], "d2": []}


@pytest.mark.parametrize("checking", [None, "no"])
@pytest.mark.parametrize(
    ("config", "file", "names"),
    [
        ("", "known_hosts", "gpu-1"),
        ("", "known_hosts2", "GPU-1"),
        ("", "known_hosts", "gpu-?"),
        ("Port 2222", "known_hosts", "[gpu-*]:2222"),
        pytest.param("HostName %h.Example", "known_hosts", HostKeys.hash_host("gpu-1.example"), id="hashed"),
        ("Port 2222\nHostKeyAlias rack", "known_hosts", "rack"),
        ("GlobalKnownHostsFile ~/.ssh/site", "site", "gpu-1"),
        ("UserKnownHostsFile %d/.ssh/of-%h", "of-gpu-1", "gpu-1"),
        ("UserKnownHostsFile ${HOME}/.ssh/of-%k", "of-gpu-1", "gpu-1"),
        ('UserKnownHostsFile "~/.ssh/my hosts"', "my hosts", "gpu-1"),
        ('UserKnownHostsFile "~/.ssh/a" "~/.ssh/b"', "b", "gpu-1"),
    ],
)
def test_a_changed_key_is_refused_wherever_openssh_would_find_the_old(
    directory, config, file, names, checking
):
    (directory / "config").write_text(config)
    (directory / file).write_text(line(names, OLD))
    shown(check(checking=checking), OLD)
    with pytest.raises(SSHException, match=f"does not match the one in {directory / file}"):
        shown(check(checking=checking), NEW)


@pytest.mark.parametrize("checking", ["no", "accept-new"])
def test_a_key_that_is_in_no_file_may_not_change_during_the_run(directory, checking):
    (directory / "config").write_text(f"HostName localhost\nUserKnownHostsFile {os.devnull}")
    shown(first := check("a", checking), OLD)
    shown(check("b", checking), NEW)
    with pytest.raises(SSHException, match="earlier in this run"):
        shown(first, NEW)


@pytest.mark.parametrize(
    ("config", "known", "cause"),
    [
        ("", line("@revoked *", NEW), "is revoked"),
        ("", "gpu-1 ssh-dss AAAA", "does not match"),
        ("StrictHostKeyChecking ask", "", "No host key"),
        ("StrictHostKeyChecking Yes", "", "No host key"),
        ("StrictHostKeyChecking maybe", "", "unsupported option"),
        ("RevokedHostKeys /absent", "", "/absent cannot be read"),
        ("KnownHostsCommand /bin/false", "", "KnownHostsCommand failed"),
    ],
)
def test_a_key_that_is_not_taken_for_new(directory, config, known, cause):
    (directory / "config").write_text(config)
    (directory / "known_hosts").write_text(known)
    with pytest.raises((SSHException, HostError), match=cause):
        shown(check(), NEW)


def test_a_new_key_is_written_once_on_a_line_of_its_own(directory):
    (directory / "known_hosts").write_text(line("other", OLD))
    shown(check("GPU-1"), NEW)
    shown(check(), NEW)
    assert (directory / "known_hosts").read_text().splitlines() == [line("other", OLD), line("gpu-1", NEW)]
    assert known_hosts.entries_in((directory / "known_hosts").read_text(), "gpu-1", "")
    shown(check(checking="yes"), NEW)


def test_a_server_is_asked_for_the_kind_of_key_that_is_known(directory):
    (directory / "known_hosts").write_text("gpu-1 ssh-rsa AAAA")
    assert check().algorithms(["ssh-ed25519", "rsa-sha2-512"]) == ["rsa-sha2-512", "ssh-ed25519"]


def test_an_include_is_read_as_by_openssh(directory):
    files = {
        "config": "Include d/* more\nHost b\n  Include only-b\n  Port 2\nHost *\n  User last\n  Port 3\n",
        **{f"d/{number}": f"Host a\n  User u{number}\n  Include more\n" for number in (5, 1, 9, 3)},
        "more": "Host a # caf\xe9\n  HostName 10.0.0.1\n",
        "only-b": "Host *\n  HostName 10.0.0.2\nHost other\n",
    }
    (directory / "d").mkdir()
    for name, text in files.items():
        (directory / name).write_text(text, encoding="latin-1")
    assert [{key: options_of(name)[key] for key in ("hostname", "user", "port")} for name in "abc"] == [
        {"hostname": "10.0.0.1", "user": "u1", "port": 3},
        {"hostname": "10.0.0.2", "user": "last", "port": 2},
        {"hostname": "c", "user": "last", "port": 3},
    ]


def test_tokens_do_not_depend_on_the_order_of_the_lines(directory):
    (directory / "config").write_text("ProxyCommand relay %n %h 5%%h\nHostName %h.example\n")
    assert filled_in(options_of("a")["proxycommand"], options_of("a")) == "relay a a.example 5%h"


def test_only_keys_that_were_chosen_and_exist_are_offered(directory):
    (directory / "config").write_text("Host a\nIdentityFile ~/.ssh/absent\nIdentityFile ~/.ssh/of-%n\n")
    for name in ("id_rsa", "of-a"):
        (directory / name).touch()
    assert [chosen_files(options_of(name), "identityfile") for name in "ab"] == [[f"{directory}/of-a"], []]


def test_a_controller_without_openssh_is_told_so(directory, monkeypatch):
    monkeypatch.setenv("PATH", str(directory))
    with pytest.raises(HostError, match="install the OpenSSH client"):
        options_of("a")


def test_the_hosts_of_an_ansible_inventory_share_a_jump_host_only_if_it_is_the_same(directory):
    def way(name, more=""):
        data = pyinfra_host(name, {"ansible_ssh_common_args": f"-J gate {more}"}, {})[1]
        return way_through(("gate",), data["ssh_config_file"])

    for site in "xy":
        (directory / site).write_text(f"Host gate\n  ProxyJump outer\nHost outer\n  HostName {site}\n")
    assert way("a") == way("b")
    assert len({way("a"), way("a", f"-F {directory}/x"), way("a", f"-F {directory}/y")}) == 3


CONFIG = """
Host direct
    ProxyJump none
Host plain
    ProxyCommand none
Host piped
    ProxyCommand relay %r %h %p
Host *
    Port 22
    ProxyJump gate
"""


def test_the_first_proxy_wins_and_the_inventory_wins_over_the_file(tmp_path):
    (file := tmp_path / "config").write_text(CONFIG)
    found = [proxy_of(options_of(name, str(file), "ops", 2222)) for name in ("direct", "plain", "piped", "x")]
    assert found == [None, None, ("proxycommand", "relay %r %h %p"), ("proxyjump", "gate")]
    assert filled_in("%r %h %p", options_of("piped", str(file), "ops", 2222)) == "ops piped 2222"


@pytest.mark.parametrize("text", ["Port twenty", "Include config", "Host", None])
def test_a_bad_configuration_is_named(directory, text):
    file = directory / "config"
    if text:
        file.write_text(text)
    with pytest.raises(HostError, match=f"{file} cannot be used"):
        options_of("a", str(file))


@pytest.mark.parametrize(
    ("arguments", "proxy"),
    [
        ("-J me@gate:23,inner", ("proxyjump", "me@gate:23,inner")),
        ("-o ProxyJump=gate -o ProxyCommand=later", ("proxyjump", "gate")),
        ('-o ProxyCommand="ssh -W %h:%p -q gate"', ("proxycommand", "ssh -W %h:%p -q gate")),
    ],
)
def test_ansibles_jump_holds_for_the_host_alone_beside_the_users_config(directory, arguments, proxy):
    (directory / "config").write_text("User everywhere\nHost gate\n  HostName 10.0.0.9\n")
    variables = {"ansible_host": "10.0.0.1", "ansible_port": 2222, "ansible_ssh_common_args": arguments}
    file = pyinfra_host("a", variables, {})[1]["ssh_config_file"]
    seen = [options_of(name, file) for name in ("10.0.0.1", "gate")]
    assert [(one["hostname"], one["port"], one["user"], proxy_of(one)) for one in seen] == [
        ("10.0.0.1", 2222, "everywhere", proxy),
        ("10.0.0.9", 22, "everywhere", None),
    ]


SLOW_CONTROLLER = """
from os import P_PID, WEXITED, WNOWAIT, waitid
from gevent import monkey, os
monkey.patch_all()
watch = os._watch_child
os._watch_child = lambda pid: (waitid(P_PID, pid, WEXITED | WNOWAIT), watch(pid))
from gpunode.ssh import programs
print(programs.run(["echo", "over"]).stdout)
"""


def test_a_program_that_ends_before_gevent_watches_it_is_not_waited_for_forever():
    assert subprocess.check_output([sys.executable, "-c", SLOW_CONTROLLER], timeout=60).split() == [b"over"]


def test_hops():
    hops = ["gate", "me@gate:2222", "ssh://me@corp@[::1]:22"]
    assert list(map(parse_hop, hops)) == [("gate", None, None), ("gate", "me", 2222), ("::1", "me@corp", 22)]
    with pytest.raises(HostError, match="ProxyJump takes"):
        parse_hop("gate:ssh")
