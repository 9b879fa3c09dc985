"""The ways to reach a cluster, and what is said when one fails."""

import base64
import json
import logging
import socket
import subprocess
import traceback

import pytest

from gpunode.kube import api
from gpunode.kube import plugin as plugins
from gpunode.kube.api import Api
from gpunode.kube.choice import Choice
from gpunode.kube.drain import Cluster
from gpunode.kube.nodes import ClusterError
from lab.cache.kubernetes import kubernetes_programs
from tests.support.kube.cluster import DRAIN_RULES

pytestmark = pytest.mark.conda

SECRET = "hunter2hunter2"


@pytest.fixture
def admin(api_server, cluster):
    return json.loads(api_server.kubeconfig.read_text())


@pytest.fixture
def token(api_server):
    return json.loads(api_server.limited_kubeconfig(DRAIN_RULES).read_text())["users"][0]["user"]["token"]


@pytest.fixture
def variant(admin, tmp_path):
    """The admin's kubeconfig, with another user or more keys for the cluster."""

    def write(user=None, cluster=None):
        config = json.loads(json.dumps(admin))
        config["users"][0]["user"] = user or config["users"][0]["user"]
        config["clusters"][0]["cluster"].update(cluster or {})
        (tmp_path / "config").write_text(json.dumps(config))
        return tmp_path / "config"

    return write


@pytest.fixture
def refusal(caplog, capfd, recwarn):
    """The error's text, once it is known that the secret is in no traceback, log, warning or output."""

    def provoke(kubeconfig, context=None):
        with caplog.at_level(logging.DEBUG), pytest.raises(ClusterError) as caught:
            Cluster(str(kubeconfig), context).nodes()
        shown = [*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()]
        assert SECRET not in "".join([*shown, *(str(warning.message) for warning in recwarn)])
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return provoke


def names(kubeconfig, context=None):
    return [node.name for node in Cluster(str(kubeconfig), context).nodes()]


def plugin(script):
    command = {"command": "sh", "args": ["-c", script], "env": [{"name": "KEY", "value": SECRET}]}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def test_only_the_given_file_is_used(api_server, variant, refusal, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(api_server.kubeconfig))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".kube").mkdir()
    variant().rename(tmp_path / ".kube/config")
    assert "No such file" in refusal("~/absent")
    assert "cannot read the kubeconfig" in refusal("")
    assert names("~/.kube/config") == ["gpu"]


def test_no_state_is_shared_between_clusters(variant, refusal):
    first = Cluster(str(variant()), None)
    first.nodes()
    assert "401" in refusal(variant({"token": SECRET}))
    assert len(first.nodes()) == 1


def test_the_context_is_chosen_by_name(admin, refusal, tmp_path):
    del admin["current-context"]
    (tmp_path / "config").write_text(json.dumps(admin))
    assert names(tmp_path / "config", "lab") == ["gpu"]
    assert "no current context" in refusal(tmp_path / "config")
    assert "no context named 'prod'" in refusal(tmp_path / "config", "prod")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a kubeconfig"),
        (SECRET, "not a kubeconfig"),
        (f"users:\n- token: {SECRET}: x\n", "not valid YAML at line 2"),
        (f"token: *{SECRET}\n", "not valid YAML"),
        (f"token: !!int {SECRET}\n", "not valid YAML"),
        (f"token: {SECRET}\x00", "not valid YAML"),
        (f"a: &x {SECRET}\nb: &x {SECRET}\n", "no current context"),
        (f"current-context: lab\n  {SECRET}\n", "no context"),
        (f"current-context: lab\ncontexts: {SECRET}\n", "no context named 'lab'"),
    ],
)
def test_a_malformed_file_is_not_quoted(refusal, tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    assert cause in refusal(tmp_path / "config")


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"token": SECRET}, "did not accept the kubeconfig's credentials (401)"),
        ({"token": f"{SECRET}\nmore"}, "malformed"),
        ({"token": SECRET, "as-groups": ["viewers"]}, "has `as-groups` without `as`"),
        ({"token": SECRET, "as": f"viewer\nAuthorization: {SECRET}"}, "`as` in the kubeconfig"),
        ({"token": SECRET, "as": " "}, "`as` in the kubeconfig"),
        ({"token": SECRET, "as": "viewer", "as-groups": "viewers"}, "`as-groups` in the kubeconfig"),
        ({"exec": SECRET}, "the `exec` section"),
        ({"exec": {"apiVersion": "v1", "command": f"absent --token {SECRET}"}}, "cannot be run"),
        (
            {"client-certificate-data": encoded(SECRET), "client-key-data": encoded(SECRET)},
            "are not a matching pair",
        ),
        ({"client-key-data": SECRET}, "malformed"),
        ({"client-key": SECRET}, "the file that `client-key` names"),
        ({"auth-provider": {"name": "oidc", "config": {"refresh-token": SECRET}}}, "has no token"),
        (plugin("echo $KEY; exit 3"), "exited with status 3"),
        (plugin("echo $KEY"), "neither a token nor a certificate"),
        (plugin("exec sleep 60"), "did not answer within 1 s"),
        ({"exec": {"apiVersion": "v1", "command": "./absent", "args": [SECRET]}}, "cannot be run"),
    ],
)
def test_bad_credentials_are_not_quoted(variant, refusal, monkeypatch, user, cause):
    monkeypatch.setattr(plugins, "PLUGIN_SECONDS", 1)
    monkeypatch.setattr("os.isatty", lambda _: False)
    assert cause in refusal(variant(user))


@pytest.mark.parametrize("skip", [False, "no"])
def test_an_untrusted_server_is_refused(admin, variant, refusal, skip):
    other_authority = admin["users"][0]["user"]["client-certificate-data"]
    cluster = {"certificate-authority-data": other_authority, "insecure-skip-tls-verify": skip}
    assert "is not trusted" in refusal(variant(cluster=cluster))


def test_a_server_that_is_unnamed_down_or_silent(variant, refusal, monkeypatch):
    monkeypatch.setattr(api, "REQUEST_SECONDS", 0.2)
    for server in (None, "https://127.0.0.1\u200b:1"):
        assert "not an http or https URL" in refusal(variant(cluster={"server": server}))
    assert "malformed host name" in refusal(variant(cluster={"server": "https://a..invalid"}))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        kubeconfig = variant(cluster={"server": f"https://me:{SECRET}@{address}"})
        assert refusal(kubeconfig) == f"cannot reach the API server at {address}: Connection refused"
        silent.listen()
        assert refusal(kubeconfig) == f"the API server at {address} did not answer within 0.2 s"


def test_loopback_bypasses_the_proxy_of_the_environment(variant, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert names(variant()) == ["gpu"]


def test_a_token_from_a_file_or_a_provider(variant, token, tmp_path):
    (tmp_path / "token").write_text(f"{token}\n")
    for user in ({"tokenFile": "token"}, {"auth-provider": {"name": "oidc", "config": {"id-token": token}}}):
        kubeconfig = variant(user)
        before = kubeconfig.read_bytes()
        assert names(kubeconfig) == ["gpu"]
        assert kubeconfig.read_bytes() == before


def test_a_plugin_is_asked_again_only_when_its_token_is_refused(variant, token, tmp_path):
    answers = [json.dumps({"status": {"token": given}}) for given in ("expired", token, "never asked for")]
    (tmp_path / "answers").write_text("\n".join(answers))
    cluster = Cluster(str(variant(plugin("echo >>calls; sed -n $(wc -l <calls)p answers"))), None)
    assert len(cluster.nodes()) == len(cluster.nodes()) == 1
    assert (tmp_path / "calls").read_text() == "\n\n"


def test_a_plugin_may_give_a_certificate(admin, variant, tmp_path):
    user = {key: base64.b64decode(data).decode() for key, data in admin["users"][0]["user"].items()}
    status = {
        "clientCertificateData": user["client-certificate-data"],
        "clientKeyData": user["client-key-data"],
    }
    (tmp_path / "answer").write_text(json.dumps({"status": status}))
    assert names(variant(plugin("cat answer"))) == ["gpu"]


def test_impersonation_makes_the_same_user_as_for_kubectl(admin, variant):
    extra = {"acme.com/Project 5%": ["a", "b"]}
    other = {"as": "zoë", "as-uid": "7", "as-groups": ["one, two", "three"], "as-user-extra": extra}
    kubeconfig = variant(admin["users"][0]["user"] | other)
    client = Api(Choice(str(kubeconfig), None).read)
    reviews = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    ours = json.loads(client._send("create", "reviews", reviews, {}))["status"]["userInfo"]
    whoami = [kubernetes_programs() / "kubectl", "--kubeconfig", kubeconfig, "auth", "whoami", "-ojson"]
    assert ours == json.loads(subprocess.check_output(whoami))["status"]["userInfo"]
    assert (ours["username"], ours["uid"], ours["groups"][0]) == ("zoë", "7", "one, two")
    with pytest.raises(ClusterError, match=r'needs the RBAC verb `list` on `nodes` .* User "zoë"'):
        client.items("nodes")
    with pytest.raises(ClusterError, match="needs the RBAC verbs `get` and `create` on `pods/exec`"):
        client.open_exec("pod", "default", {"command": "true", "stdout": "true"})
