"""Credentials that change, and plugins that talk to the user, against a stand-in server."""

import json
import os
import pty
import ssl
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpunode.kube import credentials
from gpunode.kube.errors import RefusedError
from gpunode.kube.nodes import ClusterError
from tests.support.extended import extended
from tests.support.kube.certificates import Certificate, encoded
from tests.support.kube.played_server import both_ways, by_request, server

__all__ = ["server"]


def plugin(script, **more):
    command = {"command": "sh", "args": ["-c", script], **more}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}}


def answering(server, *statuses):
    """A plugin that gives one of these each time."""
    (server.directory / "answers").write_text("\n".join(json.dumps({"status": one}) for one in statuses))
    return plugin("echo >>calls; sed -n $(wc -l <calls)p answers")


@both_ways
def test_a_token_file_is_read_again_each_minute_and_when_it_is_refused(server, monkeypatch, reaches):
    file, now = server.directory / "token", time.time()
    client = server.client({"tokenFile": "token"})
    for minutes, text in ((0, "\ufeffone\r\n"), (0.5, "two"), (2, "two"), (4, ""), (6, "three")):
        monkeypatch.setattr(credentials.time, "time", lambda minutes=minutes: now + 60 * minutes)
        file.write_text(text)
        assert reaches(client)
    file.write_text("four")
    server.script = [(401, {})]
    assert reaches(client)
    assert server.tokens == ["one", "one", "two", "two", "three", "three", "four"]
    assert len(server.connections) == (1 if reaches is by_request else 7)
    server.script = [(401, {})] * 2
    with pytest.raises(RefusedError, match="did not accept the kubeconfig's credentials"):
        reaches(client)


@both_ways
def test_a_plugin_is_asked_again_once_its_answer_has_expired(server, reaches):
    ends = {"old": "2020-01-01T00:00:00.123456789+02:00", "new": "2200-01-01T00:00:00Z"}
    client = server.client(answering(server, *({"token": t, "expirationTimestamp": ends[t]} for t in ends)))
    assert reaches(client) and reaches(client) and reaches(client)
    assert server.tokens == ["old", "new", "new"]


@both_ways
def test_a_plugins_new_certificate_is_used_and_no_key_is_written(server, monkeypatch, reaches):
    pairs = [Certificate(name) for name in ("old", "new")]
    server.tls.verify_mode = ssl.CERT_REQUIRED
    server.tls.load_verify_locations(cadata=b"".join(pair.pem for pair in pairs).decode())
    both = {"token": "too", "expirationTimestamp": "2020-01-01T00:00:00Z"}
    statuses = (
        {"clientCertificateData": pair.pem.decode(), "clientKeyData": pair.key_pem.decode(), **both}
        for pair in pairs
    )
    client = server.client(answering(server, *statuses))
    monkeypatch.setattr(tempfile, "tempdir", str(server.directory / "absent"))
    assert reaches(client) and reaches(client)
    assert [request.peer["subject"][0][0][1] for request in server.seen] == ["old", "new"]
    assert server.tokens == ["too", "too"]


def test_a_plugins_errors_reach_the_user_and_its_output_does_not(server, capfd):
    with pytest.raises(ClusterError, match=r"exited with status 3$"):
        server.client(plugin("echo secret; echo Sign in first >&2; exit 3")).version()
    assert capfd.readouterr() == ("", "Sign in first\n")


def test_all_who_wait_for_a_plugin_share_its_failure(server):
    client = server.client(plugin("echo >>calls; sleep 0.5; exit 1"))
    with ThreadPoolExecutor(4) as pool:
        errors = [job.exception() for job in [pool.submit(client.version) for _ in range(4)]]
    assert all("exited with status 1" in str(error) for error in errors)
    assert (server.directory / "calls").read_text() == "\n"


def test_a_missing_plugin_is_named_with_its_install_hint(server):
    user = plugin("", command="absent-plugin", installHint="Install it:\n\n  brew install it\n")
    with pytest.raises(
        ClusterError, match=r"\(`absent-plugin`\) cannot be run: .*Install it: brew install it$"
    ):
        server.client(user).version()


def test_a_plugin_is_told_of_its_cluster(server):
    (server.directory / "ca").write_bytes(server.authority.pem)
    script = """echo "$KUBERNETES_EXEC_INFO" >told; echo '{"status": {"token": "t"}}'"""
    user = plugin(script, provideClusterInfo=True, interactiveMode="Never")
    server.client(user, certificate_authority="ca", certificate_authority_data="").version()
    authority = encoded(server.authority.pem)
    cluster = {"server": f"https://127.0.0.1:{server.port}", "certificate-authority-data": authority}
    told = json.loads((server.directory / "told").read_text())
    assert told["spec"] == {"interactive": False, "cluster": cluster}


IMPATIENT = """
import sys
from gpunode.kube import api, choice, plugin

plugin.PLUGIN_SECONDS = 0.05
api.Api(choice.Choice(sys.argv[1], None).read).version()
"""
SLOW_LOGIN = """
sleep 0.2; read typed; case $KUBERNETES_EXEC_INFO in *'"interactive": true'*) told=yes;; esac
printf '{"status": {"token": "%s-%s"}}' "$typed" "$told"
"""


@pytest.mark.parametrize(
    ("mode", "has_terminal", "outcome"),
    [
        ("IfAvailable", True, "typed-yes"),
        extended("Always", True, "typed-yes"),
        extended("Never", True, "-"),
        extended("IfAvailable", False, "did not answer within 0.05 s"),
        extended("Always", False, "standard input is not a terminal"),
    ],
)
def test_a_plugin_has_the_terminal_and_all_the_time_that_it_needs(server, mode, has_terminal, outcome):
    command = [sys.executable, "-c", IMPATIENT, server.kubeconfig(plugin(SLOW_LOGIN, interactiveMode=mode))]
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb"), open(terminal, "rb"):
        os.write(keyboard, b"typed\n")
        stdin = terminal if has_terminal else subprocess.DEVNULL
        done = subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=60)
    assert server.tokens == [outcome] if has_terminal else outcome in done.stderr
