"""Retries, proxies and exec streams, against a stand-in server."""

import socket
import subprocess
import sys
import time
import traceback

import pytest

from gpunode.kube import retries
from gpunode.kube.choice import Choice
from gpunode.kube.errors import RefusedError, UnavailableError
from gpunode.kube.exec import run_in
from gpunode.kube.nodes import ClusterError
from gpunode.kube.proxy import proxy_of
from tests.support.extended import extended
from tests.support.kube.played_server import (
    POD,
    RESET,
    SILENCE,
    both_ways,
    by_exec,
    by_request,
    server,
    start_proxy,
)

__all__ = ["server", "start_proxy"]

SECRET = "hunter2hunter2"
AGAIN = {"Retry-After": 0}


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(retries.time, "sleep", waited.append)
    return waited


def create(client, resource="pods"):
    return client.request("create", resource, "pod", "default", {})


def test_a_later_page_is_asked_for_again_after_the_wait_that_the_server_names(server, waits):
    first = {"items": [{"metadata": {"name": "a"}}], "metadata": {"continue": "next"}}
    server.script = [
        (200, {}, first),
        (429, {"Retry-After": 32}),
        (200, {}, {"items": [{"metadata": {"name": "b"}}]}),
    ]
    assert [pod["metadata"]["name"] for pod in server.client().items("pods")] == ["a", "b"]
    assert waits == [32] and server.seen[1].path == server.seen[2].path


@both_ways
def test_no_wait_ends_after_the_callers_deadline(server, waits, reaches):
    client, server.script = server.client(), [(429, {"Retry-After": seconds}) for seconds in (3600, 6, 6, 6)]
    with pytest.raises(UnavailableError, match="429"):
        reaches(client)
    with retries.until(time.monotonic() + 5), pytest.raises(UnavailableError, match="429"):
        reaches(client)
    client.seconds = 5
    with pytest.raises(UnavailableError, match="429"):
        reaches(client)
    client.seconds = None
    assert reaches(client) and waits == [6]


def test_an_eviction_is_repeated_for_a_busy_server_and_not_for_a_budget(server):
    server.script = [(429, AGAIN), (429, AGAIN, {"details": {"causes": [{"reason": "DisruptionBudget"}]}})]
    with pytest.raises(RefusedError) as caught:
        create(server.client(), "pods/eviction")
    assert "DisruptionBudget" in caught.value.causes and len(server.seen) == 2


@pytest.mark.parametrize(("first", "error"), [(504, UnavailableError), (429, RefusedError)])
def test_a_write_that_may_conflict_with_its_own_first_attempt_is_not_called_refused(server, first, error):
    server.script = [(first, AGAIN), (409, {})]
    with pytest.raises(error):
        create(server.client())


def test_a_write_after_a_restart_uses_a_new_connection(server):
    client = server.client()
    assert by_request(client) and by_request(client) and len(server.connections) == 1
    server.connections[0].shutdown(socket.SHUT_RDWR)
    create(client)
    assert (len(server.connections), len(server.seen)) == (2, 3)


def test_a_read_that_is_cut_off_is_repeated_and_an_exec_is_not(server, waits):
    server.script = [RESET] * 3
    assert by_request(server.client()) and waits == [0, 1, 1]
    server.script, server.seen = [RESET], []
    with pytest.raises(UnavailableError, match="the connection was lost"):
        by_exec(server.client())
    assert len(server.seen) == 1


@both_ways
@pytest.mark.parametrize(
    ("step", "error", "words"),
    [
        (SILENCE, UnavailableError, "did not answer within 0.3 s"),
        ((404, {}, {"message": "no such pod"}), RefusedError, r"\(404\): no such pod"),
        ((500, {}, {"message": "no kubelet"}), UnavailableError, r"\(500\): no kubelet"),
        ((200, {}), ClusterError, "is not a Kubernetes API server"),
        ((302, {"Location": "/elsewhere"}), RefusedError, "302"),
    ],
)
def test_a_stream_fails_as_a_request_does(server, reaches, step, error, words):
    client, server.script = server.client(), [step]
    client.seconds = 0.3 if step == SILENCE else None
    with pytest.raises(error, match=words):
        reaches(client)
    assert len(server.seen) <= 1


@both_ways
def test_the_path_of_the_servers_url_is_kept(server, reaches):
    assert reaches(server.client(server=f"https://127.0.0.1:{server.port}/k8s/clusters/c-1/"))
    assert server.seen[0].path.startswith(("/k8s/clusters/c-1/version", "/k8s/clusters/c-1/api/v1/"))


def test_a_stream_has_no_timeout_but_a_command_has(server):
    server.frames = [b"\x01hello", SILENCE]
    stream = server.client().open_exec("pod", "default", {})
    assert (stream.recv(), stream.sock.gettimeout()) == (b"\x01hello", None)
    stream.shutdown()
    with pytest.raises(ClusterError, match=r"exec did not answer within 0\.1 s"):
        run_in(server.client(), POD, "main", ["true"], 0.1)


def test_a_command_has_an_exit_code_only_if_its_status_came(server):
    status = b'\x03{"details": {"causes": [{"reason": "ExitCode", "message": "3"}]}}'
    server.frames = [b"\x01Zo\xc3", b"\x01\xab ", b"\x02failed", status]
    assert run_in(server.client(), POD, "main", ["false"], 5) == (3, "Zoë failed")
    server.frames.pop()
    with pytest.raises(ClusterError, match="the connection was lost during exec"):
        by_exec(server.client())


@both_ways
@pytest.mark.parametrize(
    ("url", "words"),
    [
        (f"http://me:{SECRET}@ADDRESS", "did not accept the login. Check `proxy-url`"),
        (f"socks5://me:{SECRET}@ADDRESS", "did not accept the login. Check `proxy-url`"),
        ("socks5://ADDRESS", "needs a login"),
        (f"ftp://me:{SECRET}@ADDRESS", "is not an http, https or socks5 URL"),
        (f"http://{SECRET}:1/2@ADDRESS", "is not an http, https or socks5 URL"),
    ],
)
def test_a_proxys_login_is_not_quoted(server, start_proxy, reaches, url, words):
    address = f"127.0.0.1:{start_proxy('me:other').port}"
    with pytest.raises(ClusterError, match=words) as caught:
        reaches(server.client(proxy_url=url.replace("ADDRESS", address)))
    assert SECRET not in "".join(traceback.format_exception(caught.value)) and not server.seen


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_is_down_is_named(server, scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=f"through the proxy at {address}, .*Connection refused"):
            by_request(server.client(proxy_url=f"{scheme}://{address}"))


@pytest.mark.parametrize(
    ("host", "covering", "others"),
    [
        (
            "api.corp.invalid",
            "corp.invalid .corp.invalid *.CORP.invalid API.corp.invalid:443 *",
            "orp.invalid",
        ),
        ("corp.invalid", "corp.invalid", ".corp.invalid *.corp.invalid corp.invalid:80 0.0.0.0/0 :443"),
        ("[2001:db8::1]", "2001:db8::/32 2001:db8:0::1 [2001:db8::1]:443", "[2001:db8::1]:1 0.0.0.0/0"),
    ],
)
def test_no_proxy_is_read_as_by_go(server, monkeypatch, host, covering, others):
    context = Choice(str(server.kubeconfig(server=f"https://{host}")), None).read()
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid")
    for entry in f"{covering} {others}".split():
        monkeypatch.setenv("NO_PROXY", f"other.invalid, {entry} ,")
        assert (proxy_of(context) is None) == (entry in covering.split()), entry


GREENLETS = """
from gevent import monkey
monkey.patch_all()
import sys, gevent
from gpunode.kube.api import Api
from gpunode.kube.choice import Choice

api = Api(Choice(sys.argv[1], None).read)

def greet():
    stream = api.open_exec("pod", "default", {})
    stream.send_binary(bytes(200_000))
    greeting = stream.recv()
    rest = gevent.spawn(stream.recv)
    gevent.sleep(0)
    return api.version(), greeting, stream, rest

done = [job.get() for job in [gevent.spawn(greet) for _ in range(8)]]
print({result[:2] for result in done}, any(result[3].ready() for result in done))
"""


@pytest.mark.parametrize("scheme", ["socks5", extended("https")])
def test_greenlets_share_a_client_and_one_run_of_its_plugin(server, start_proxy, scheme):
    proxy = start_proxy(tls=server.tls if scheme == "https" else None)
    script = """echo >>calls; echo '{"status": {"token": "t"}}'"""
    user = {"exec": {"apiVersion": "v1", "command": "sh", "args": ["-c", script]}}
    kubeconfig = server.kubeconfig(user, proxy_url=f"{scheme}://127.0.0.1:{proxy.port}")
    server.frames = [b"\x01hello", SILENCE]
    printed = subprocess.check_output([sys.executable, "-c", GREENLETS, kubeconfig], text=True, timeout=60)
    assert printed == "{('v1.34.3', b'\\x01hello')} False\n"
    assert (server.directory / "calls").read_text() == "\n"
