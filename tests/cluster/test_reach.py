"""Reaching a real server by the usual rules, held against the real kubectl and Helm."""

import base64
import json
import os
import pwd
import subprocess
import tempfile
import urllib.request
from datetime import datetime, timezone
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from ruamel.yaml import YAML

from gpunode.cli.main import run
from gpunode.cluster import local_tools
from gpunode.kube import api, choice
from gpunode.kube.api import Api
from gpunode.kube.choice import Choice
from gpunode.kube.nodes import ClusterError
from gpunode.onhost.collect import kube_clusters, kube_tools
from lab.cache.kubernetes import kubernetes_programs
from tests.support.kube.live_cluster import old_cluster_url
from tests.support.nodes import run as run_program
from tests.support.project import PROJECT
from tests.support.workstation import pointing_at, workstation, write_kubeconfig

__all__ = ["old_cluster_url", "workstation"]
pytestmark = [pytest.mark.conda, pytest.mark.usefixtures("workstation")]

DIFFER, TOO_OLD = "tools-reach-different-clusters", "api-server-too-old"
NOWHERE = "https://127.0.0.1:1"


@pytest.fixture
def admin(api_server):
    """Its cluster and its user."""
    config = json.loads(api_server.kubeconfig.read_text())
    return config["clusters"][0]["cluster"], config["users"][0]["user"]


@pytest.fixture
def k3s(workstation, api_server):
    workstation.install("k3s", "helm")
    workstation.k3s.write_text(api_server.kubeconfig.read_text())
    return workstation


@pytest.fixture
def check(capsys):
    def check(*arguments):
        code = run(["cluster", "check", "--json", *map(str, arguments)])
        document = json.loads(capsys.readouterr().out)
        findings = {found["rule"]: found for host in document["hosts"] for found in host["findings"]}
        return code, document, findings

    return check


def real(program, *arguments):
    return subprocess.run([kubernetes_programs() / program, *arguments], capture_output=True, text=True)


def clusters(document):
    return {tool["tool"]: tool["cluster"] for tool in document["tools"]}


def test_a_list_of_files_merges_as_it_does_for_kubectl(api_server, admin, tmp_path, monkeypatch):
    (cluster, user), first, second = admin, tmp_path / "a/config", tmp_path / "b/config"
    write_kubeconfig(
        first,
        contexts={"x": {"cluster": "c", "user": "u", "namespace": "team"}},
        clusters={"c": {"server": cluster["server"], "certificate-authority": "ca"}},
    )
    write_kubeconfig(
        second,
        current="x",
        contexts={"x": {"cluster": "d", "namespace": "loser"}},
        clusters={"c": {"server": NOWHERE, "proxy-url": NOWHERE}},
        users={"u": {"client-certificate": "crt", "client-key": "key"}},
    )
    (first.parent / "ca").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    (second.parent / "crt").write_bytes(base64.b64decode(user["client-certificate-data"]))
    (second.parent / "key").write_bytes(base64.b64decode(user["client-key-data"]))
    pointing_at(tmp_path / "last", NOWHERE)
    (tmp_path / "empty").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", f"absent::empty:a/config:{second}:last")
    api_server.add_node("gpu", "uuid")

    assert [node["metadata"]["name"] for node in Api(Choice(None, None).read).items("nodes")] == ["gpu"]
    assert real("kubectl", "get", "nodes", "-oname").stdout == "node/gpu\n"
    namespace = real("kubectl", "config", "view", "--minify", "-ojsonpath={..namespace}").stdout
    assert Choice(None, None).read().namespace == namespace == "team"


def test_a_pod_uses_its_service_account(api_server, admin, monkeypatch):
    rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    token = json.loads(api_server.limited_kubeconfig(rules).read_text())["users"][0]["user"]["token"]
    choice.SERVICE_ACCOUNT.mkdir()
    (choice.SERVICE_ACCOUNT / "token").write_text(token)
    (choice.SERVICE_ACCOUNT / "ca.crt").write_bytes(base64.b64decode(admin[0]["certificate-authority-data"]))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", admin[0]["server"].rpartition(":")[2])
    own = Api(Choice(None, None).read)
    assert list(own.items("nodes")) == []
    for resource, group in (("daemonsets", "the API group `apps`"), ("pods", "the core API group")):
        with pytest.raises(ClusterError, match=f"needs the RBAC verb `list` on `{resource}` in {group} "):
            own.items(resource)


def test_a_command_says_which_cluster_the_inventory_has_chosen(api_server, admin, workstation, capsys):
    pointing_at(workstation.default, NOWHERE)
    inventory = workstation.directory / "inventory.py"
    data = {"ssh_hostname": "127.0.0.1", "ssh_port": 1, "gpu_kubeconfig": str(api_server.kubeconfig)}
    inventory.write_text(f"hosts = [('down', {data})]")
    # Not in this process, which pyinfra would patch.
    done = run_program("gpunode", "cluster", "check", str(inventory), "--json")
    document, address = json.loads(done.stdout), admin[0]["server"].removeprefix("https://")
    assert (document["cluster"]["server"], document["tools_not_looked_at"]) == (address, ["down"])
    run(["cluster", "apply", "--kubeconfig", str(api_server.kubeconfig)])
    assert capsys.readouterr().err.startswith(
        f"Cluster: {address} (context lab of {api_server.kubeconfig})\n"
    )
    assert run(["cluster", "check", "--data", "gpu_kubeconfig=prod"]) == 1
    assert "name the cluster with --kubeconfig" in capsys.readouterr().err


def test_a_server_that_is_down_and_then_a_list_whose_token_expires(api_server, admin, check, monkeypatch):
    """One test, since both need a restart: until then, the server's cache honours every old token."""
    api_server.stop()
    code, document, _ = check("--kubeconfig", api_server.kubeconfig)
    address = admin[0]["server"].removeprefix("https://")
    assert (code, document["error"]) == (1, f"cannot reach the API server at {address}: Connection refused")
    api_server.start()

    names = [api_server.add_pod(f"pod-{n}", "gpu")["metadata"]["name"] for n in range(5)]
    api_server.add_node("gpu", "uuid")
    revision = api_server.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
    compaction = f"{api_server._plane.etcd_url}/v3/kv/compaction"
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        compaction, json.dumps({"revision": revision}).encode()
    ).close()
    send, asked, lapses = Api.request, [], [1]

    def request(self, verb, resource, namespace, query):
        """Backdates a token to before the compaction, in place of a wait of five minutes."""
        asked.append(resource)
        if query.get("continue") and lapses and lapses.pop():
            token = {**json.loads(base64.urlsafe_b64decode(query["continue"] + "==")), "rv": 1}
            query = {**query, "continue": unpadded(json.dumps(token).encode())}
        return send(self, verb, resource, namespace=namespace, query=query)

    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    monkeypatch.setattr(Api, "request", request)
    reader = Api(Choice(str(api_server.kubeconfig), None).read)
    pods = [pod["metadata"] for pod in reader.items("pods")]
    assert ([pod["name"] for pod in pods], len(asked)) == (names, 2 + 3)
    assert not any("managedFields" in pod for pod in pods)
    assert next(reader.items("nodes"))["metadata"]["managedFields"]
    lapses += [1] * 3
    with pytest.raises(
        ClusterError, match=r"the list of pods .* expired 3 times before gpunode could read all"
    ):
        reader.items("pods")


def unpadded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def token_until(server, year):
    """A real token of the server's, signed again with another end."""
    file = server.limited_kubeconfig([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}])
    head, body, _ = json.loads(file.read_text())["users"][0]["user"]["token"].split(".")
    claims = json.loads(base64.urlsafe_b64decode(body + "=="))
    claims |= {"iat": 1, "nbf": 1, "exp": int(datetime(year, 1, 2, tzinfo=timezone.utc).timestamp())}
    signed = f"{head}.{unpadded(json.dumps(claims).encode())}"
    key = serialization.load_pem_private_key(server._plane.server_key.read_bytes(), None)
    numbers = utils.decode_dss_signature(key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
    return f"{signed}.{unpadded(b''.join(number.to_bytes(32, 'big') for number in numbers))}"


def test_an_expired_token_is_named_with_its_end(api_server, admin, workstation, check):
    pointing_at(workstation.default, user={"token": token_until(api_server, 2200)}, **admin[0])
    assert list(Api(Choice(None, None).read).items("nodes")) == []
    token = token_until(api_server, 2020)
    pointing_at(workstation.default, user={"token": token}, **admin[0])
    code, document, _ = check()
    assert code == 1 and token not in json.dumps(document)
    assert document["error"].endswith(
        "the token expired at 2020-01-02 00:00:00 UTC. "
        f"Renew the credentials of the context only in {workstation.default}"
    )


def test_two_addresses_of_one_cluster_are_no_difference(k3s, admin, check):
    server = admin[0]["server"].replace("127.0.0.1", "localhost")
    pointing_at(k3s.default, server, user=admin[1], **{"insecure-skip-tls-verify": True})
    _, document, findings = check()
    assert set(clusters(document).values()) == {1} and len({row["server"] for row in document["tools"]}) == 2
    assert DIFFER not in findings


@pytest.mark.parametrize("variable", ["HELM_KUBECONTEXT", "HELM_KUBEAPISERVER"])
def test_a_variable_takes_helm_elsewhere(workstation, admin, old_cluster_url, check, monkeypatch, variable):
    workstation.install("kubectl", "helm")
    contexts = {"new": {"cluster": "new", "user": "u"}, "old": {"cluster": "old"}}
    servers = {"new": admin[0], "old": {"server": old_cluster_url}}
    write_kubeconfig(workstation.default, "new", contexts, servers, {"u": admin[1]})
    monkeypatch.setenv(variable, "old" if variable == "HELM_KUBECONTEXT" else old_cluster_url)
    code, document, findings = check()
    assert (code, clusters(document)) == (2, {"gpunode": 1, "kubectl": 1, "helm": 2})
    assert findings[DIFFER]["remedy"] == findings[TOO_OLD]["remedy"]
    assert findings[DIFFER]["remedy"].endswith(f": `unset {variable}`")

    chart = workstation.directory / "chart"
    chart.mkdir()
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: c, version: 1.0.0, kubeVersion: '>=1.16.0'}")
    assert "Kubernetes v1.13.12" in real("helm", "install", "c", chart, "--dry-run=server").stderr


@pytest.mark.parametrize("is_dead", [True, False])
def test_the_line_is_given_when_gpunode_itself_has_no_cluster(k3s, check, is_dead):
    if is_dead:
        pointing_at(k3s.default, NOWHERE)
    code, document, findings = check()
    assert code == 1 and findings[DIFFER]["remedy"].endswith(f"`export KUBECONFIG={k3s.k3s}`")
    assert ("127.0.0.1:1: Connection refused" if is_dead else "there is no kubeconfig") in document["error"]


def test_no_other_plugin_is_run_and_no_secret_leaves_a_host(k3s, api_server, check, monkeypatch):
    ran, secret = k3s.directory / "ran", "hunter2hunter2"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "touch", "args": [str(ran)]}
    pointing_at(k3s.default, f"https://me:{secret}@127.0.0.1:1", user={"exec": plugin})
    assert secret not in json.dumps(check("--kubeconfig", api_server.kubeconfig))

    monkeypatch.setattr(kube_clusters, "_kubectl", lambda: [str(kubernetes_programs() / "kubectl")])
    answer = kube_clusters._ask((str(k3s.default),))
    assert (answer["server"], answer["error"], ran.exists()) == (NOWHERE, kube_clusters.USES_PLUGIN, False)
    k3s.default.write_text(json.dumps({"users": [{"name": "u", "user": {"token": secret}}] * 2}))
    assert kube_clusters._ask((str(k3s.default),)) == {"error": "kubectl rejects the kubeconfig"}
    assert kube_clusters._ask((str(pointing_at(k3s.default, NOWHERE, user={"token": secret})),))["is_down"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root reads for another account")
@pytest.mark.parametrize(("mode", "is_asked"), [(0o600, False), (0o644, True)])
def test_root_reads_for_an_account_only_what_that_account_can(admin, monkeypatch, mode, is_asked):
    cluster, user = admin
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        home.chmod(0o755)
        key = home / "roots.key"
        key.write_bytes(base64.b64decode(user["client-key-data"]))
        key.chmod(mode)
        login = {"client-certificate-data": user["client-certificate-data"], "client-key": str(key)}
        file = pointing_at(home / ".kube/config", user=login, **cluster)
        other = kube_tools.Account("nobody", pwd.getpwnam("nobody").pw_uid, name)
        monkeypatch.setattr(kube_tools, "behind_sudo", lambda _: [other])
        monkeypatch.setattr(kube_tools, "locate", lambda tool, _: "/bin/true" if tool == "helm" else None)
        monkeypatch.setattr(kube_clusters, "_kubectl", lambda: [str(kubernetes_programs() / "kubectl")])
        here = [
            target.model_dump() for target in local_tools.find_tool_targets(Api(Choice(None, None).read), [])
        ]
        for seen in (here, kube_clusters.collect()):
            (helm,) = [target for target in seen if target["account"] == "nobody"]
            assert (helm["files"], bool(helm.get("version"))) == ([str(file)], is_asked)
    assert os.geteuid() == 0


def test_the_documented_rule_is_what_tells_a_cluster(api_server):
    page = (PROJECT / "docs/cluster.md").read_text()
    rules = YAML(typ="safe").load(page.partition("```yaml")[2].partition("```")[0])
    uid = api_server.request("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
    for granted, seen in ((rules, uid), ([], "")):
        (own,) = local_tools.find_tool_targets(
            Api(Choice(str(api_server.limited_kubeconfig(granted)), None).read), []
        )
        assert (own.uid, own.version[:5]) == (seen, "v1.34")
