import os
from pathlib import Path

import pytest

from gpunode.errors import GpunodeError
from gpunode.fleet.inventory.ansible.configuration import defaults
from gpunode.fleet.inventory.ansible.variables import pyinfra_host

SECRET = "hunter2"
VAULT = {"__ansible_vault": f"$ANSIBLE_VAULT;1.1;AES256\n{SECRET}"}


def data_of(given=(), **variables):
    own = {key if key.startswith("gpu_") else f"ansible_{key}": value for key, value in variables.items()}
    return pyinfra_host("gpu-01", own, dict(given))[1]


@pytest.mark.parametrize(
    ("variables", "data"),
    [
        ({"host": "10.0.0.1", "port": "2222"}, {"ssh_hostname": "10.0.0.1", "ssh_port": 2222}),
        ({"ssh_user": "old", "user": "new"}, {"ssh_user": "old"}),
        ({"private_key_file": "~/k", "ssh_pass": "p"}, {"ssh_key": "~/k", "ssh_password": "p"}),
        ({"become": "yes", "become_pass": 123456}, {"_sudo": True, "_sudo_password": "123456"}),
        ({"become": "False", "become_method": "ansible.builtin.sudo"}, {"_sudo": False}),
        ({"become_password": {"__ansible_unsafe": "a{{b"}}, {"_sudo_password": "a{{b"}),
        ({"host_key_checking": False}, {"ssh_strict_host_key_checking": "no"}),
        ({"gpu_count": 8, "gpu_skip": ["a"]}, {"gpu_count": 8, "gpu_skip": ["a"]}),
        ({"python_interpreter": "{{ unused }}", "other": VAULT, "ssh_common_args": ""}, {}),
        ({"connection": "local", "host": "{{ unused }}", "become": True}, {"_sudo": True}),
        ({"ssh_args": "-C -o ControlMaster=auto -oControlPersist=60s"}, {}),
        ({"ssh_extra_args": "-p 23 -o Port=24 -l b", "user": "a"}, {"ssh_port": 23, "ssh_user": "a"}),
        ({"ssh_args": "-o 'User=\"b\"' -p 23", "user": "a", "port": 1}, {"ssh_port": 23, "ssh_user": "b"}),
        ({"ssh_args": "-F /", "ssh_common_args": f"-F {os.devnull}"}, {"ssh_config_file": os.devnull}),
        (
            {"ssh_common_args": "-o 'StrictHostKeyChecking no' -o UserKnownHostsFile=/k=1"},
            {"ssh_strict_host_key_checking": "no", "ssh_known_hosts_file": "/k=1"},
        ),
    ],
)
def test_what_the_variables_become(variables, data):
    assert data_of(**variables) == data


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("ansible_become_password", f"{{{{ {SECRET} }}}}", "Jinja template"),
        ("ansible_become_password", VAULT, "vault value"),
        ("ansible_become_password", 1.10, "in quotes"),
        ("gpu_toolkit_config", {"a": [f"{{% {SECRET} %}}"]}, "Jinja template"),
        ("gpu_k3s_token", VAULT, "vault value"),
        ("ansible_connection", "winrm", "other than ssh or local"),
        ("ansible_become_method", "su", "not sudo"),
        ("ansible_become_exe", "sudo su -", "not supported"),
        ("ansible_private_key", SECRET, "not supported"),
        ("ansible_become", SECRET, "true or false"),
        ("ansible_user", f"ops  # {SECRET}", "no comment after it"),
        ("ansible_port", SECRET, "port number"),
        ("ansible_host", f"a\nProxyCommand {SECRET}", "name or an address"),
        ("ansible_ssh_common_args", f"-o HostKeyAlias={SECRET}", "option HostKeyAlias"),
        ("ansible_ssh_common_args", f"-L {SECRET}", "flag -L"),
        ("ansible_ssh_common_args", f"-o ProxyCommand=sshpass {SECRET}", "belongs to no option"),
        ("ansible_ssh_common_args", f"-o 'ProxyCommand={SECRET}", "No closing quotation"),
        ("ansible_ssh_common_args", f"-J 'a\nUser {SECRET}'", "bad value"),
        ("ansible_ssh_common_args", "-F /no/such/config", "no such file"),
    ],
)
def test_what_cannot_be_honoured_is_refused_until_it_is_left_out(variable, value, cause):
    with pytest.raises(GpunodeError, match=f"^{variable} .*{cause}.*--data {variable}=null") as refusal:
        pyinfra_host("gpu-01", {variable: value}, {})
    assert SECRET not in str(refusal.value)
    assert not any(pyinfra_host("gpu-01", {variable: value}, {variable: None})[1].values())


def test_what_is_given_takes_the_place_of_a_template():
    given = {"ssh_user": "me", "ansible_become_pass": "{{", "gpu_count": 2}
    data = data_of(given, user="{{ a }}", become_pass=VAULT, gpu_count="{{ b }}")
    assert data == {"ssh_user": "me", "_sudo_password": "{{", "gpu_count": 2}


def test_a_host_that_would_be_another_is_refused():
    with pytest.raises(GpunodeError, match="its own jump host"):
        data_of(ssh_common_args="-J me@gpu-01:22")
    with pytest.raises(GpunodeError, match="as a connector"):
        pyinfra_host("@local", {}, {})
    for name in ("root@gpu-01", "gpu-01,gpu-02", "\ufeffgpu-01", "gpu-*", "a;b"):
        with pytest.raises(GpunodeError, match="not a valid host name"):
            pyinfra_host(name, {}, {})


def test_ansible_cfg_and_the_environment_come_after_the_inventory(tmp_path, monkeypatch):
    (file := tmp_path / "ansible.cfg").write_text(
        "[defaults]\nremote_user = ops ; ours\nremote_port = 23\n[privilege_escalation]\nbecome = 'True'\n"
        "[ssh_connection]\nssh_args = -o ControlPath=%h -o ProxyJump=gate\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ANSIBLE_CONFIG", raising=False)
    monkeypatch.setenv("ANSIBLE_REMOTE_PORT", "24")
    data = pyinfra_host("a", {}, {}, defaults())[1]
    assert Path(data.pop("ssh_config_file")).read_text().startswith("Host a\n  proxyjump gate\n")
    assert data == {"ssh_user": "ops", "ssh_port": 24, "_sudo": True}
    own = {"ansible_user": "me", "ansible_become": False}
    data = pyinfra_host("a", own, {"ansible_ssh_args": None}, defaults())[1]
    assert data == {"ssh_user": "me", "ssh_port": 24, "_sudo": False}
    for text, cause in (
        ("[privilege_escalation]\nbecome_method = su", f"become_method in {file} is not sudo"),
        (SECRET, f"^{file} cannot be parsed; `ansible-config dump` says why$"),
    ):
        file.write_text(text)
        with pytest.raises(GpunodeError, match=cause):
            pyinfra_host("a", {}, {}, defaults())
