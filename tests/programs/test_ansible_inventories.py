"""Inventories read by the real `ansible-inventory`. No host is contacted."""

import json
import re

import pytest

from gpunode.ansible import read_inventory
from gpunode.errors import GpunodeError
from tests.support.nodes import run
from tests.support.project import PROJECT

SECRET = "hunter2"
DIRECTORY = {
    "10-hosts": """\
[trainers]
gpu-[01:02].invalid
[servers]
here ansible_connection=local
[gpu:children]
trainers
servers
[gpu:vars]
ansible_user=ubuntu
ansible_become=yes
[windows]
desk.invalid ansible_connection=winrm
""",
    "20-more.yml": "trainers:\n  hosts:\n    gpu-03.invalid:\n      ansible_port: 2222\n",
    "group_vars/trainers.yml": "gpu_count: 8\nunused: '{{ template }}'\n",
    "host_vars/gpu-02.invalid.yml": "gpu_count: 4\nansible_become_password: !unsafe 'a{{b'\n",
}


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setenv("ANSIBLE_HOME", str(tmp_path / "home"))

    def write(files):
        for name, text in files.items():
            (tmp_path / "hosts" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "hosts" / name).write_text(text)
        return tmp_path / "hosts"

    return write


def test_the_docs_inventory_py_gives_pyinfra_the_hosts_of_a_directory(written, tmp_path):
    example = re.search(r"(?s)```python\n(.*?)```", (PROJECT / "docs/install.md").read_text())[1]
    (tmp_path / "i.py").write_text(
        example.replace("hosts.ini", str(written(DIRECTORY))) + 'assert "a{{b" in repr(globals())\n'
    )
    hosts = json.loads(run("pyinfra", tmp_path / "i.py", "debug-inventory", "--json").stdout)
    usual = {"ssh_user": "ubuntu", "_sudo": True, "gpu_count": 8}
    assert {host["name"]: host["data"] for host in hosts} == {
        "gpu-01.invalid": usual,
        "gpu-02.invalid": {**usual, "gpu_count": 4, "_sudo_password": "***"},
        "gpu-03.invalid": {**usual, "ssh_port": 2222},
        "@local": {"_sudo": True},
    }
    assert [host["name"] for host in hosts if "servers" in host["groups"]] == ["@local"]


@pytest.mark.parametrize(
    ("limit", "error"),
    [
        ([], "desk.invalid: ansible_connection names a plugin"),
        (["--limit", "servers"], "@local: unknown setting gpu_cuont"),
        (["--limit", "he*"], "@local: unknown setting gpu_cuont"),
    ],
)
def test_only_the_hosts_within_the_limit_are_judged(written, limit, error):
    done = run("gpunode", "plan", written(DIRECTORY), *limit, "--data", "gpu_cuont=1", "--json")
    assert done.returncode == 1 and error in json.loads(done.stdout)["error"]


@pytest.mark.parametrize(
    ("files", "error"),
    [
        (
            {"a": "a.invalid\n", "b": f"[g]\nb.invalid ansible_password=x {SECRET}\n"},
            "cannot parse the inventory at .*/b;",
        ),
        ({"a.yml": f"all:\n  host:\n    a.invalid: {SECRET}\n"}, "skips a part"),
        ({"a": "a.invalid\n", "group_vars/all": "$ANSIBLE_VAULT;1.1;AES256\n00\n"}, "cannot decrypt"),
        (
            {
                "a": "a.invalid\n",
                "group_vars/all": "ansible_password: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  00\n",
            },
            "a.invalid: ansible_password is a vault value",
        ),
        ({"a": "a\nb\n[all:vars]\nansible_connection=local\n"}, "a and b both have"),
    ],
)
def test_a_refusal_names_its_cause_and_no_secret(written, files, error):
    with pytest.raises(GpunodeError, match=error) as refusal:
        read_inventory(written(files))
    assert SECRET not in str(refusal.value)


def test_a_program_runs_only_if_it_is_named(written, tmp_path):
    hosts = {"g": {"hosts": ["a.invalid"]}, "_meta": {"hostvars": {"a.invalid": {"ansible_user": "me"}}}}
    directory = written({"sbin/list": f"#!/bin/sh\ntouch {tmp_path}/ran\necho '{json.dumps(hosts)}'\n"})
    (directory / "sbin/list").chmod(0o755)
    assert "a tree of files, use --root" in run("gpunode", "plan", directory).stderr
    assert not (tmp_path / "ran").exists()
    assert read_inventory(directory / "sbin/list", "g")["all"] == [("a.invalid", {"ssh_user": "me"})]


def test_a_file_of_python_is_pyinfras_under_any_name(written):
    file = written({"production": "nodes = [('a.invalid', {'gpu_cuont': 1})]\n"}) / "production"
    assert "a.invalid: unknown setting gpu_cuont" in run("gpunode", "plan", file).stderr
