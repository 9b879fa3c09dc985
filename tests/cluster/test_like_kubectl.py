"""Certificates, proxies and retries, held against the real kubectl on a stand-in server."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa

from gpunode.cluster.setup import yaml_text
from gpunode.kube.nodes import ClusterError
from lab.cache.kubernetes import kubernetes_programs
from tests.support.extended import extended
from tests.support.kube.certificates import AUTHORITY, HERE, Certificate, encoded
from tests.support.kube.played_server import RESET, by_exec, by_request, client_of, server, start_proxy

__all__ = ["server", "start_proxy"]
pytestmark = pytest.mark.conda

ROOT = Certificate("root", AUTHORITY)
MIDDLE = Certificate("middle", AUTHORITY, issuer=ROOT)
NAMESAKES = Certificate("root", AUTHORITY), Certificate("root", AUTHORITY)
EXPIRED = Certificate("expired", AUTHORITY, days=-1)
NO_AUTHORITY = Certificate("plain", x509.BasicConstraints(ca=False, path_length=None))
WEAK = Certificate("weak", AUTHORITY, key=rsa.generate_private_key(65537, 1024))
ELSEWHERE = x509.SubjectAlternativeName([x509.DNSName("kubernetes")])
FOR_CLIENTS = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CLIENT_AUTH])
DAMAGED = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def leaf(*extensions, issuer=ROOT, **more):
    return Certificate("kubernetes", *extensions, issuer=issuer, **more)


LEAF = leaf(HERE)
# The server's chain, the kubeconfig's authority, more keys for its cluster, and whether that connects.
TRUST = {
    "no key usage and no key ids": ([LEAF], ROOT.pem, {}, True),
    "an intermediate": ([leaf(HERE, issuer=MIDDLE)], MIDDLE.pem, {}, True),
    "an intermediate that is sent": ([leaf(HERE, issuer=MIDDLE), MIDDLE], ROOT.pem, {}, True),
    "the server's own": ([LEAF], LEAF.pem, {}, True),
    "a short key": ([leaf(HERE, issuer=WEAK)], WEAK.pem, {}, True),
    "namesakes": ([LEAF], NAMESAKES[0].pem + ROOT.pem + NAMESAKES[1].pem, {}, True),
    "an untidy list": ([LEAF], "# Zoë\n".encode() + DAMAGED + ROOT.pem.replace(b"\n", b"\r\n"), {}, True),
    "another name": ([leaf(ELSEWHERE)], ROOT.pem, {"tls_server_name": "kubernetes."}, True),
    "no check": ([LEAF], b"", {"insecure_skip_tls_verify": True}, True),
    "no check beside an authority": ([LEAF], ROOT.pem, {"insecure_skip_tls_verify": True}, False),
    "the system's authorities": ([LEAF], b"", {}, False),
    "only namesakes": ([LEAF], NAMESAKES[0].pem + NAMESAKES[1].pem, {}, False),
    "a sibling": ([LEAF], leaf(HERE).pem, {}, False),
    "only a damaged one": ([LEAF], DAMAGED, {}, False),
    "the wrong address": ([leaf(ELSEWHERE)], ROOT.pem, {}, False),
    "the wrong name": ([LEAF], ROOT.pem, {"tls_server_name": "other"}, False),
    "only a common name": ([leaf()], ROOT.pem, {"tls_server_name": "kubernetes"}, False),
    "an expired server": ([leaf(HERE, days=-1)], ROOT.pem, {}, False),
    "an expired authority": ([leaf(HERE, issuer=EXPIRED)], EXPIRED.pem, {}, False),
    "signed by no authority": ([leaf(HERE, issuer=NO_AUTHORITY)], NO_AUTHORITY.pem, {}, False),
    "a client's": ([leaf(HERE, FOR_CLIENTS)], ROOT.pem, {}, False),
}

ALWAYS = ("no key usage and no key ids", "only namesakes", "the wrong address")


def by_kubectl(kubeconfig, *arguments):
    command = [kubernetes_programs() / "kubectl", "--kubeconfig", kubeconfig]
    arguments = arguments or ("version",)
    return subprocess.run([*command, *arguments], capture_output=True).returncode == 0


def succeeds(reaches, kubeconfig):
    try:
        return bool(reaches(client_of(kubeconfig)))
    except ClusterError:
        return False


def all_three(kubeconfig):
    return [by_kubectl(kubeconfig), succeeds(by_request, kubeconfig), succeeds(by_exec, kubeconfig)]


@pytest.mark.parametrize(
    ("chain", "authority", "cluster", "connects"),
    [
        pytest.param(*case, id=name, marks=() if name in ALWAYS else pytest.mark.extended)
        for name, case in TRUST.items()
    ],
)
def test_a_server_is_trusted_where_kubectl_trusts_it(
    server, monkeypatch, chain, authority, cluster, connects
):
    # From that version on, urllib3's own settings are strict.
    newer = SimpleNamespace(**vars(sys) | {"version_info": (3, 13, 0)})
    monkeypatch.setattr("urllib3.util.ssl_.sys", newer, raising=False)
    server.tls = chain[0].serving(server.directory, *chain[1:])
    kubeconfig = server.kubeconfig(certificate_authority_data=encoded(authority), **cluster)
    assert all_three(kubeconfig) == [connects] * 3
    assert len(server.seen) == 3 * connects


@pytest.mark.parametrize(
    ("scheme", "has_tls"),
    [extended("http", True), extended("https", True), ("socks5", True), ("http", False)],
)
def test_a_proxy_url_with_a_login_counts_whatever_no_proxy_says(
    server, start_proxy, monkeypatch, scheme, has_tls
):
    proxy = start_proxy("me@corp:p/w:#", server.tls if scheme == "https" else None)
    monkeypatch.setenv("NO_PROXY", "*")
    url = f"{scheme}://me%40corp:p%2Fw%3A%23@127.0.0.1:{proxy.port}"
    if not has_tls:
        server.tls = None
    assert all_three(server.kubeconfig(host="api.invalid", proxy_url=url)) == [True] * 3
    assert proxy.seen == ["api.invalid"] * 3
    assert server.tokens == ["token" if has_tls else ""] * 3


@pytest.mark.parametrize(
    ("variables", "is_proxied"),
    [
        ({"https_proxy": "127.0.0.1:PROXY"}, True),
        extended({"HTTPS_PROXY": "socks5://127.0.0.1:PROXY", "https_proxy": "127.0.0.1:SERVER"}, True),
        extended({"HTTP_PROXY": "127.0.0.1:PROXY", "ALL_PROXY": "127.0.0.1:PROXY"}, False),
        extended({"HTTPS_PROXY": "127.0.0.1:PROXY", "no_proxy": "a.invalid, 0.1.2.3/8"}, False),
        extended(
            {"HTTPS_PROXY": "127.0.0.1:PROXY", "NO_PROXY": "10.0.0.0/8,0.0.0.0:1,.0", "no_proxy": "*"}, True
        ),
        extended({"HTTPS_PROXY": "127.0.0.1:PROXY", "NO_PROXY": "0.0.0.0:SERVER"}, False),
    ],
)
def test_the_environment_names_the_same_proxy(server, start_proxy, monkeypatch, variables, is_proxied):
    proxy = start_proxy()
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("PROXY", str(proxy.port)).replace("SERVER", str(server.port)))
    assert all_three(server.kubeconfig(host="0.0.0.0")) == [True] * 3
    assert len(proxy.seen) == 3 * is_proxied


@pytest.mark.extended
@pytest.mark.parametrize(
    ("step", "times", "is_write", "requests"),
    [
        ((429, {"Retry-After": 0}), 10, False, 11),
        ((503, {"Retry-After": 0}), 12, False, 11),
        ((500, {"Retry-After": 0}), 1, True, 2),
        ((429, {}), 1, False, 1),
        ((503, {}), 1, True, 1),
        ((503, {"Retry-After": "Fri, 31 Dec 1999 23:59:59 GMT"}), 1, False, 1),
        ((409, {"Retry-After": 0}), 1, True, 1),
        (RESET, 1, False, 2),
        (RESET, 1, True, 1),
    ],
)
def test_a_request_is_repeated_as_often_as_by_kubectl(server, step, times, is_write, requests):
    def write(client):
        return client.request("create", "pods", namespace="default", body={})

    kubeconfig, theirs = server.kubeconfig(), ("create", "namespace", "x") if is_write else ()
    for attempt in (
        lambda: by_kubectl(kubeconfig, *theirs),
        lambda: succeeds(write if is_write else by_request, kubeconfig),
    ):
        server.script, server.seen = [step] * times, []
        assert (attempt(), len(server.seen)) == (requests > times, requests)


@pytest.mark.extended
def test_the_same_credentials_win_as_for_kubectl(server, tmp_path):
    (tmp_path / "token").write_text("from-the-file\n")
    own = Certificate("me")
    pair = {"client-certificate-data": encoded(own.pem), "client-key-data": encoded(own.key_pem)}
    failing = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "false"}
    for user, sent in (
        ({"token": "inline", "tokenFile": "token"}, "from-the-file"),
        ({"token": "inline", "tokenFile": "absent"}, "inline"),
        ({"username": "me", "password": "word", "exec": failing}, "Basic bWU6d29yZA=="),
        ({**pair, "exec": failing}, ""),
    ):
        server.seen.clear()
        assert (all_three(server.kubeconfig(user)), server.tokens) == ([True] * 3, [sent] * 3)


@pytest.mark.parametrize(("between", "token"), [("\n", "second"), ("\n---\n", "first")])
def test_of_two_joined_kubeconfigs_the_same_one_counts(server, between, token):
    texts = []
    for name in ("first", "second"):
        kubeconfig = server.kubeconfig({"token": name})
        texts.append(yaml_text.dump(json.loads(kubeconfig.read_text())))
    kubeconfig.write_text(between.join(texts))
    assert all_three(kubeconfig) == [True] * 3
    assert server.tokens == [token] * 3
