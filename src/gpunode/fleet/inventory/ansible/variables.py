"""One host's Ansible variables as pyinfra's data. No error shows a value: any may be a secret."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from gpunode.errors import GpunodeError
from gpunode.fleet.inventory.ansible import ssh_options
from gpunode.fleet.inventory.ansible.configuration import Default

LOCAL = "@local"
ADDRESS = re.compile(r"[\w:][\w.:%-]*")
SSH_PLUGINS = ("ssh", "smart", "paramiko", "paramiko_ssh")


def _text(value: Any) -> str:
    """Return a string or an integer as text. An INI file makes a number of `password=123456`."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("should be text; put it in quotes")
    return str(value)


def _address(value: Any) -> str:
    if not ADDRESS.fullmatch(_text(value)):
        raise ValueError("should be a host name or an address")
    return str(value)


def _user(value: Any) -> str:
    """Return a user's name, checked because it may reach a shell as the `%r` of a ProxyCommand."""
    if re.search(r"\s#|[;|&`<>(){}'\"]", _text(value)):
        raise ValueError("should be a user name, with no comment after it")
    return str(value)


def _port(value: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", str(value)) or not 0 < int(value) < 65536:
        raise ValueError("should be a port number")
    return int(value)


def _boolean(value: Any) -> bool:
    for meaning, words in ((True, "y yes on 1 true t"), (False, "n no off 0 false f")):
        if str(value).lower() in words.split():
            return meaning
    raise ValueError("should be true or false")


def _checking(value: Any) -> str:
    return "yes" if _boolean(value) else "no"


def _plugin(value: Any) -> str:
    return _text(value).removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")


def _is_local(value: Any) -> bool:
    if _plugin(value) not in ("local", *SSH_PLUGINS):
        raise ValueError("names a plugin other than ssh or local, which gpunode does not support")
    return _plugin(value) == "local"


def _sudo(value: Any) -> None:
    if _plugin(value) != "sudo":
        raise ValueError("is not sudo, which is the only method that gpunode supports")


def _unsupported(value: Any) -> None:
    raise ValueError("is not supported by gpunode")


Defaults = Mapping[str, Default]
# By pyinfra's key: a converter, and Ansible's names without `ansible_`. As in Ansible, the last one set wins.
Translations = dict[str, tuple[Callable[[Any], Any], str]]
BECOME: Translations = {
    "_sudo": (_boolean, "become"),
    "_sudo_user": (_user, "become_user sudo_user"),
    "_sudo_password": (_text, "become_password become_pass sudo_pass"),
}
LOGIN: Translations = {
    "ssh_hostname": (_address, "host ssh_host"),
    "ssh_port": (_port, "port ssh_port"),
    "ssh_user": (_user, "user ssh_user"),
    "ssh_password": (_text, "password ssh_pass ssh_password"),
    "ssh_key": (_text, "private_key_file ssh_private_key_file"),
    "ssh_strict_host_key_checking": (_checking, "host_key_checking ssh_host_key_checking"),
}
UNSUPPORTED_IN_BECOME = ("become_exe", "become_flags", "sudo_exe", "sudo_flags")
UNSUPPORTED_IN_LOGIN = (
    *("ssh_executable", "ssh_pkcs11_provider", "private_key", "ssh_private_key"),
    *("paramiko_host", "paramiko_port", "paramiko_user", "paramiko_proxy_command"),
)
SSH_ARGUMENTS = ("ssh_args", "ssh_common_args", "ssh_extra_args")


def _plain(value: Any) -> Any:
    if isinstance(value, dict) and "__ansible_vault" in value:
        raise ValueError("is a vault value, which gpunode does not decrypt")
    if isinstance(value, dict) and "__ansible_unsafe" in value:  # Ansible takes it as it stands.
        return value["__ansible_unsafe"]
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, str) and re.search(r"\{[{%]|\{#.*#\}", value):
        raise ValueError("is a Jinja template, which gpunode does not render")
    return value


class _Variables:
    def __init__(self, own: Mapping[str, Any], given: Mapping[str, Any], defaults: Defaults) -> None:
        self.own, self.given, self.defaults = own, given, defaults

    def read(self, name: str, convert: Callable[[Any], Any]) -> Any:
        """Return the converted value of a variable, or None if it is not set."""
        default = None if name in self.given or name in self.own else self.defaults.get(name)
        try:
            if default:
                return convert(default.value)
            value = self.given[name] if name in self.given else _plain(self.own.get(name))
            return None if value is None else convert(value)
        except ValueError as error:
            remedy = f"override it with --data {name}=VALUE, or ignore it with --data {name}=null"
            raise GpunodeError(f"{default.origin if default else name} {error}; {remedy}") from None

    def translate(self, translations: Translations) -> dict[str, Any]:
        data = {}
        for key, (convert, names) in translations.items():
            found = (self.read(f"ansible_{name}", convert) for name in reversed(names.split()))
            set_values = (value for value in found if value is not None)
            value = self.given[key] if key in self.given else next(set_values, None)
            if value is not None and value != "":
                data[key] = value
        return data

    def refuse(self, names: tuple[str, ...]) -> None:
        for name in names:
            self.read(f"ansible_{name}", _unsupported)


def pyinfra_host(
    name: str, own: Mapping[str, Any], given: Mapping[str, Any], defaults: Defaults | None = None
) -> tuple[str, dict[str, Any]]:
    """Return a host's name and data for pyinfra. `given` overrides the inventory's `own` variables."""
    variables = _Variables(own, given, defaults or {})
    is_local = variables.read("ansible_connection", _is_local)
    variables.read("ansible_become_method", _sudo)
    variables.refuse(UNSUPPORTED_IN_BECOME)
    data = {key: variables.read(key, lambda value: value) for key in own if key.lower().startswith("gpu_")}
    data |= variables.translate(BECOME)
    if not is_local:
        data |= _login(name, variables)
    data |= {key: value for key, value in given.items() if not key.startswith("ansible_")}
    return LOCAL if is_local else name, data


def _login(name: str, variables: _Variables) -> dict[str, Any]:
    if name.startswith("@"):
        raise GpunodeError("a host name cannot start with @, because pyinfra would read it as a connector")
    variables.refuse(UNSUPPORTED_IN_LOGIN)
    login = variables.translate(LOGIN)
    if "ssh_hostname" not in login and not ADDRESS.fullmatch(name):
        raise GpunodeError(
            "this is not a valid host name or address; fix its line in the inventory, or set ansible_host"
        )
    early, common, extra = (
        variables.read(f"ansible_{variable}", lambda value: ssh_options.parse(_text(value))) or []
        for variable in SSH_ARGUMENTS
    )
    # Ansible puts `ssh_args` before the login's options, and the other two after them.
    login |= {key: value for key, value in ssh_options.as_data(early).items() if key not in variables.given}
    return ssh_options.added_to(login, name, [*early, *common, *extra])
