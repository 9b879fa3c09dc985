"""Versions, addresses and secrets."""

import copy

import pytest

from gpunode.errors import SettingsError
from gpunode.fleet.session import settings_from
from gpunode.formats.addresses import Login
from gpunode.model.settings import KEYS

KEY = "060A 61C5 1B55 8A7F 742B  77AA c52f eb6b 621e 9f35"
SECRET_URL = "https://me:hunter2@mirror.example/x"


def settings(**given):
    return settings_from({f"gpu_{key}": value for key, value in given.items()})


@pytest.mark.parametrize(
    ("key", "given", "parsed"),
    [
        ("driver_version", 580, "580"),
        ("driver_version", "R580", "580"),
        ("driver_version", "535.10", "535.10"),
        ("driver_version", " 580.95.05", "580.95.05"),
        ("toolkit_version", "v1.19.1-1", "1.19.1"),
        ("runtime_version", "v1.34.1+k3s2", "1.34.1+k3s2"),
        ("install_runtime", "K3s", "k3s"),
        ("runtime_repo_fingerprint", KEY, ("060A61C51B558A7F742B77AAC52FEB6B621E9F35",)),
        ("runtime_repo_fingerprint", ["0x" + "a" * 40, "b" * 40], ("A" * 40, "B" * 40)),
        ("toolkit_repo", "HTTP://[::1]:8080/ctk/", "http://[::1]:8080/ctk"),
        ("toolkit_repo", "file:///mnt/ctk", "file:///mnt/ctk"),
        ("k3s_source", "my files/k3s/", "my files/k3s"),
        ("no_proxy", ".corp, 10.0.0.0/8", (".corp", "10.0.0.0/8")),
    ],
)
def test_values_as_people_copy_them(key, given, parsed):
    assert getattr(settings(**{key: given}), key) == parsed


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"driver_version": 535.10}, """--data 'gpu_driver_version="TEXT"'"""),
        ({"driver_version": 58}, "a branch such as 580"),
        ({"driver_version": True}, "a boolean"),
        ({"toolkit_version": 1.20}, "read as a number"),
        ({"toolkit_version": "1.20"}, "such as 1.19.1"),
        ({"runtime_version": "latest"}, "a release such as"),
        ({"k3s_token": 1234}, "read as a number"),
        ({"k3s_sha256": "abc"}, "64 hex digits"),
        ({"toolkit_repo_fingerprint": "F796ECB0"}, "40 hex digits"),
        ({"toolkit_repo": "mirror.example/ctk"}, "starts with https://"),
        ({"toolkit_repo": "https://mirror.example/ctk.repo"}, "the repository's directory"),
        ({"toolkit_repo": "https://mirror.example/a\ndeb"}, "no space"),
        ({"toolkit_repo": "file://mnt/ctk"}, "three slashes"),
        ({"toolkit_repo": "https:///ctk"}, "name a host"),
        ({"toolkit_repo_key": "-----BEGIN PGP\nabc"}, "a file's contents"),
        ({"k3s_server": "http://first:6443"}, "starts with https://"),
        ({"install_runtime": "k3s", "k3s_server": "https://first:6443"}, "needs gpu_k3s_token"),
        ({"install_runtime": "k3s", "k3s_role": "agent"}, "needs gpu_k3s_server"),
        (
            {"install_runtime": "k3s", "k3s_role": "first-server", "k3s_server": "https://a"},
            "starts a new cluster",
        ),
        ({"install_runtime": "docker", "k3s_role": "server"}, "need gpu_install_runtime=k3s"),
        ({"install_runtime": "docker", "runtime_version": "1.34.1+k3s1"}, "a release of k3s"),
        ({"install_runtime": "docker", "runtimes": "k3s"}, "gpu_runtimes leaves it out"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(SettingsError, match=message):
        settings(**given)


@pytest.mark.parametrize(
    "value",
    [
        *(
            SECRET_URL,
            [SECRET_URL],
            SECRET_URL + "?a",
            "https://me:hunter2/x@host",
            "https://me:1/hunter2@host",
        ),
        *("ftp://me:hunter2@host", "me:hunter2@host/x", "https://me:hunter2 x@host", "K10ab::server:hunter2"),
    ],
    ids=repr,
)
def test_a_secret_is_not_repeated_whichever_setting_it_is_given_to(value):
    for key in set(KEYS) - {"gpu_kubeconfig", "gpu_kube_context"}:
        try:
            shown = repr(settings_from({key: value}))
        except SettingsError as error:
            shown = str(error)
        assert "hunter2" not in shown, key


def test_a_login_goes_only_to_what_lies_under_its_address():
    given = copy.deepcopy(
        settings(toolkit_repo="https://me:a%2Fb@mirror.example/x", proxy="http://p:q@mirror.example")
    )
    assert given.login_for("https://mirror.example/x/gpgkey") == Login("me", "a/b")
    assert given.toolkit_repo.with_login() == "https://me:a%2Fb@mirror.example/x"
    for url in ("https://mirror.example/xy", "http://mirror.example/x", "https://mirror.example.org/x"):
        assert given.login_for(url) is None
