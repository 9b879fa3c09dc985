"""The history, the system's journal and a revert by id, on real journald and containerd."""

import json

import pytest

from tests.support.nodes import eventually, run

pytestmark = pytest.mark.lab

CONFIG = "/etc/containerd/config.toml"
TOOLKIT = "/etc/nvidia-container-runtime/config.toml"
DEBUG = {"toolkit_config": {"nvidia-container-runtime.log-level": "debug"}}


def runs_of(bench):
    done = run("gpunode", "history", bench.node.inventory, "--json")
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout)["runs"]


def logged(bench, count):
    def lines():
        return bench.sh("journalctl --quiet --output cat -t gpunode").splitlines()

    assert eventually(lambda: len(lines()) == count), lines()
    return lines()


@pytest.mark.extended
def test_an_older_run_is_reverted_with_its_restart_and_each_change_is_logged(boot):
    bench = boot("containerd-1.7")
    original, pod = bench.sh(f"cat {CONFIG}"), bench.node.start_pod("sleep", "600")
    first = bench.gpunode("apply", "-y")[1]["run"]
    second = bench.gpunode("apply", "-y", **DEBUG)[1]["run"]

    done = bench.deploy(file="deploys/revert.py", revert=first)
    assert done.returncode == 0, done.stderr
    assert bench.sh(f"cat {CONFIG}") == original and "debug" in bench.sh(f"grep log-level {TOOLKIT}")
    assert 'no runtime for "nvidia"' in bench.node.pod("true", handler="nvidia").stderr
    assert bench.is_running(pod)

    state, runs = bench.state(), runs_of(bench)
    assert bench.state() == state
    assert [(one["id"], one["revert"]) for one in runs[:2]] == [(first, "reverted"), (second, "possible")]
    assert runs[2]["undoes"] == [first] and runs[2]["restarts"] == ["containerd.service"]
    assert sorted(runs[2]["devices"]) == sorted(runs[0]["devices"])
    login = bench.host.check_output("printenv SUDO_USER")
    for line, one in zip(logged(bench, 3), runs, strict=True):
        assert line.startswith(f"id={one['id']} kind={one['kind']} outcome=done user=")
        assert f'login="{login}"' in line and f'files="{", ".join(one["files"])}"' in line
        assert f'restarts="{", ".join(one["restarts"])}"' in line


@pytest.mark.extended
def test_a_package_fix_is_an_entry_that_no_revert_undoes(boot):
    bench = boot("containerd-1.7", repositories=True)
    bench.repair()
    bench.sh("rm /usr/bin/nvidia-container-runtime*")
    fix = bench.gpunode("apply", "-y", allow="packages")[1]["run"]
    _, entry = runs_of(bench)
    assert (entry["id"], entry["kind"], entry["outcome"]) == (fix, "packages", "done")
    assert "toolkit-not-installed" in entry["rules"] and any(
        "install nvidia" in one for one in entry["other"]
    )
    assert entry["who"]["login"] == bench.host.check_output("printenv SUDO_USER")
    assert logged(bench, 2)[1].startswith(f"id={fix} kind=packages outcome=done ")
    status, report = bench.gpunode("revert", "-y", "--run", fix)
    assert status == 1 and "a revert cannot undo those" in report["message"]


@pytest.mark.extended
def test_a_run_is_one_entry_with_its_kind_nodes_and_is_reverted_with_them(boot):
    bench = boot("kind")
    inside = f"docker exec kind-worker cat {CONFIG}"
    original = bench.sh(inside)
    first = bench.gpunode("apply", "-y", default_runtime=True)[1]["run"]
    bench.gpunode("apply", "-y", default_runtime=True, **DEBUG)
    entry, _ = runs_of(bench)
    assert entry["id"] == first and f"kind-worker:{CONFIG}" in entry["files"]
    status, report = bench.gpunode("revert", "-y", "--run", first, allow="disrupt")
    assert status == 0 and bench.sh(inside) == original, report["message"]
    assert [one["revert"] for one in runs_of(bench)] == ["reverted", "possible", "is-revert"]


@pytest.mark.extended
def test_a_change_that_is_rolled_back_for_a_kind_node_is_listed_so(boot):
    bench = boot("kind")
    bench.node.exec(
        *("docker", "exec", "--interactive", "kind-worker", "tee", TOOLKIT),
        input='nvidia-container-runtime.runtimes = ["none"]\n',
        check=True,
    )
    report = bench.gpunode("apply", "-y", default_runtime=True, **DEBUG)[1]
    assert "The change to the host was rolled back too" in report["message"]
    (entry,) = runs_of(bench)
    assert (entry["outcome"], entry["revert"]) == ("rolled-back", "nothing-left")
    assert {TOOLKIT, f"kind-worker:{CONFIG}"} <= set(entry["files"])
    assert " outcome=rolled-back " in logged(bench, 2)[1]
