import json

import pytest

from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME
from tests.support.reports import command_line


@pytest.fixture
def gpunode(capsys, monkeypatch):
    return command_line(capsys, monkeypatch)


@pytest.fixture
def root(tree):
    return tree.write(CONTAINERD_CONFIG, "version = 2\n").root


def test_plan_apply_plan(gpunode, tree, root):
    before = tree.files()
    status, out, _ = gpunode("plan", "--root", root)
    assert (status, tree.files()) == (2, before)
    assert f'+BinaryName = "{RUNTIME}"' in out and "[runtime-not-registered]" in out
    assert "NVML on the host: not checked" in out
    assert gpunode("apply", "--root", root, "-y")[0] == 0
    assert gpunode("plan", "--root", root)[0] == 0


@pytest.mark.parametrize(
    ("answer", "status", "changed"), [("y\n", 0, True), ("\n", 2, False), ("", 1, False)]
)
def test_apply_asks_first(gpunode, tree, root, answer, status, changed):
    assert gpunode("apply", "--root", root, stdin=answer)[0] == status
    assert (RUNTIME in tree.read(CONTAINERD_CONFIG)) == changed


def test_json_has_the_documented_shape(gpunode, root):
    document = json.loads(gpunode("apply", "--root", root, "--json", stdin="y\n")[1])
    (host,) = document["hosts"]
    assert (document["schema"], host["name"], host["status"], host["restarts"]) == (
        1,
        str(root),
        "changed",
        [],
    )
    assert (
        host["findings"][0].items()
        >= {"rule": "runtime-not-registered", "severity": "error", "cure": "applied"}.items()
    )
    assert host["changes"][0]["diff"].startswith(f"--- {CONTAINERD_CONFIG}\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plan"], "give one TARGET"),
        (["plan", "--root", "/no/such/tree"], "does not exist"),
        (["plan", "--root", ".", "--data", "gpu_cuont=1"], "did you mean gpu_count"),
        (["plan", "--root", ".", "--data", "gpu_count"], "KEY=VALUE"),
        (["plan", "--snapshot", __file__], "not a gpunode snapshot"),
        (["verify", "--root", "."], "--root"),
    ],
)
def test_bad_usage_is_exit_1_and_still_one_document(gpunode, arguments, message):
    status, out, _ = gpunode(*arguments, "--json")
    assert status == 1
    assert message in json.loads(out)["error"]


def test_an_interrupt_is_exit_130(gpunode, root, monkeypatch):
    def interrupt(session):
        raise KeyboardInterrupt

    monkeypatch.setattr("gpunode.fleet.session.Session.plan", interrupt)
    status, out, _ = gpunode("plan", "--root", root, "--json")
    assert (status, json.loads(out)["hosts"]) == (130, [])


def test_after_an_interrupt_the_text_says_which_hosts_were_touched(gpunode, root, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("gpunode.fleet.session.Session.apply", interrupt)
    status, out, _ = gpunode("apply", "-y", "--root", root)
    assert status == 130 and "Failed. The run was interrupted." in out


@pytest.mark.parametrize("pair", ["_sudo_password:hunter2", "gpu_kubeconfig=users:\n- token: hunter2"])
def test_a_secret_given_by_mistake_is_not_repeated(gpunode, root, pair):
    status, out, errors = gpunode("plan", "--root", root, "--data", pair)
    assert status == 1 and "hunter2" not in out + errors


def test_a_broken_file_is_exit_2_with_its_line_and_no_terminal_escape(gpunode, tree):
    tree.write(CONTAINERD_CONFIG, 'imports = ["*.x"]\n').write("/etc/containerd/\x1b[2J.x", "\n[oops\n")
    status, out, _ = gpunode("apply", "--root", tree.root, "-y")
    assert status == 2
    assert "/etc/containerd/\\x1b[2J.x:2: not valid TOML" in out


def test_a_snapshot_plans_offline_as_the_host_did(gpunode, root, tmp_path):
    assert gpunode("snapshot", "--root", root, "-o", tmp_path / "out")[0] == 0
    (saved,) = (tmp_path / "out").iterdir()
    assert gpunode("plan", "--snapshot", saved, "--json") == gpunode("plan", "--root", root, "--json")
    saved.write_text(saved.read_text().replace('"format": 2', '"format": 3'))
    assert "which a newer gpunode wrote" in gpunode("plan", "--snapshot", saved)[2]


def test_init_writes_a_starter_and_overwrites_nothing(gpunode, tmp_path):
    assert gpunode("init", tmp_path)[0] == 0
    assert "gpu_node()" in (tmp_path / "deploys/gpu_node.py").read_text()
    (tmp_path / "inventory.py").write_text("mine")
    assert gpunode("init", tmp_path)[0] == 1
    assert (tmp_path / "inventory.py").read_text() == "mine"
