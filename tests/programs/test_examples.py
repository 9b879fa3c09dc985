"""The commands in `examples/`, run on a tree of files. A server on loopback stands in for the forge."""

import json
import os
import re
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from lab.cache.prometheus import promtool_binary
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, Tree
from tests.support.nodes import BIN
from tests.support.project import PROJECT
from tests.support.software.toolkit import released

pytestmark = pytest.mark.lab  # Only root's set-up installs curl and jq, and unpacks promtool.

EXAMPLES = PROJECT / "examples"
TOKEN = "a-token-of-the-test"


class Forge(HTTPServer):
    """Answers each GET from `pages`, and keeps the comments."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.pages, self.comments = f"http://127.0.0.1:{self.server_port}", {}, {}


class Handler(BaseHTTPRequestHandler):
    def answer(self, page):
        is_known = page is not None and self.headers["Authorization"] == f"Bearer {TOKEN}"
        self.send_response(200 if is_known else 404)
        self.end_headers()
        self.wfile.write(page if isinstance(page, bytes) else json.dumps(page).encode())

    def do_GET(self):
        self.answer(self.server.pages.get(self.path))

    def do_POST(self):
        self.server.comments[self.path] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer({})


@pytest.fixture
def forge():
    with Forge() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "tree").program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n")


@pytest.fixture
def shell(tmp_path, tree):
    """Runs a script in the checkout of that name, with the tree as its TARGET."""

    def run(checkout, script, **variables):
        shutil.copytree(EXAMPLES / "ci", tmp_path / checkout / "ci", dirs_exist_ok=True)
        variables |= {"PATH": f"{BIN}:{os.environ['PATH']}", "TARGET": f"--root {tree.root}"}
        command = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(command, cwd=tmp_path / checkout, env=variables, capture_output=True, text=True)
        print(done.stdout, done.stderr)  # A failed test shows it.
        return done

    return run


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


def test_gitlab_applies_on_merge_what_it_posted(forge, tree, shell, tmp_path):
    ci = example("ci/gitlab-ci.yml")
    given = {"CI_API_V4_URL": forge.url, "CI_PROJECT_ID": "5", "CI_JOB_URL": "job", "GITLAB_TOKEN": TOKEN}
    given |= {"CI_MERGE_REQUEST_IID": "7", "CI_COMMIT_SHA": "abc", **ci["plan"]["variables"]}

    def job(name, part="script"):
        return shell(name, "\n".join([f"API={ci['variables']['API']}", *ci[name][part]]), **given)

    assert job("plan").returncode == job("plan", "after_script").returncode == 0
    assert f'+BinaryName = "{RUNTIME}"' in forge.comments["/projects/5/merge_requests/7/notes"]["body"]

    requests = forge.pages["/projects/5/repository/commits/abc/merge_requests"] = []
    assert "no reviewed plan" in job("apply").stderr and RUNTIME not in tree.read(CONTAINERD_CONFIG)
    requests += [{"iid": 8, "state": "opened"}, {"iid": 7, "state": "merged"}]
    forge.pages |= {
        "/projects/5/merge_requests/7": {"head_pipeline": {"id": 70}},
        "/projects/5/pipelines/70/jobs?scope=success&per_page=100": [{"id": 700, "name": "plan"}],
        "/projects/5/jobs/700/artifacts/plan/plan.json": (tmp_path / "plan/plan/plan.json").read_bytes(),
    }
    assert job("apply").returncode == 0 and RUNTIME in tree.read(CONTAINERD_CONFIG)
    assert (tmp_path / "apply" / ci["apply"]["artifacts"]["paths"][0]).exists()


def test_github_applies_on_merge_what_it_posted(forge, tree, shell, tmp_path):
    jobs = example("ci/github-actions.yml")["jobs"]
    contexts = {"${{ github.token }}": TOKEN, "${{ github.event.pull_request.number }}": "7"}
    given = {"GITHUB_API_URL": forge.url, "GITHUB_REPOSITORY": "o/r", "GITHUB_SHA": "abc"}
    given["GITHUB_OUTPUT"] = str(output := tmp_path / "output")
    forge.pages = {
        "/repos/o/r/commits/abc/pulls": [{"merged_at": None}, {"merged_at": "then", "head": {"sha": "def"}}],
        "/repos/o/r/actions/workflows/gpunode.yml/runs?event=pull_request&status=success&head_sha=def": {
            "workflow_runs": [{"id": 70}]
        },
    }
    artifacts = {}
    for name, job in jobs.items():
        for step in job["steps"]:
            if "run" in step:
                own = {key: contexts.get(value, value) for key, value in step.get("env", {}).items()}
                assert shell(name, step["run"], **given, **own).returncode == 0
            elif "upload-artifact" in step["uses"]:
                artifacts[step["with"]["name"]] = tmp_path / name / step["with"]["path"]
            elif "download-artifact" in step["uses"]:
                assert output.read_text() == "run=70\n"
                shutil.copytree(artifacts[step["with"]["name"]], tmp_path / name / step["with"]["path"])
        assert (RUNTIME in tree.read(CONTAINERD_CONFIG)) == (name == "apply")
    assert f'+BinaryName = "{RUNTIME}"' in forge.comments["/repos/o/r/issues/7/comments"]["body"]
    assert all(path.exists() for path in artifacts.values())


def test_a_long_report_is_linked_and_a_failed_plan_fails_the_job(shell, tmp_path):
    limits = {"COMMENT_BYTES": "400", "REPORT_URL": "https://forge.example/job"}
    assert shell("plan", "sh ci/plan.sh $TARGET", **limits).returncode == 0
    comment = (tmp_path / "plan/plan/comment.md").read_text()
    assert len(comment) <= 400 and "1 to change" in comment and "Plan for 1 host" in comment
    assert "(https://forge.example/job)" in comment and "```" not in comment
    assert shell("plan", "sh ci/plan.sh missing.py", **limits).returncode == 1
    assert "The run failed" in (tmp_path / "plan/plan/comment.md").read_text()
    assert not (tmp_path / "plan/plan/plan.json").exists()


def firing(metrics, directory, hours_later=0):
    """The alerts of the example that the real promtool finds firing, half an hour after these metrics."""
    series = []
    for name, value in re.findall(r"(?m)^(gpunode_.*) (\d+)$", metrics):
        # promtool's clock starts at 0.
        shifted = int(value) - int(time.time()) - hours_later * 3600 if "timestamp" in name else value
        series.append({"series": name, "values": f"{shifted}+0x30"})
    # It prints what it got where that is not what was expected.
    asked = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "30m"}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [asked]}
    file = directory / "test.json"
    file.write_text(json.dumps({"rule_files": [str(EXAMPLES / "drift/alerts.yml")], "tests": [test]}))
    done = subprocess.run([promtool_binary(), "test", "rules", file], capture_output=True, text=True)
    alerts = set(re.findall(r'alertname="(\w+)"', done.stdout + done.stderr))
    assert bool(alerts) == bool(done.returncode), done.stdout + done.stderr
    return alerts


@pytest.mark.extended
def test_the_nightly_check_alerts_on_errors_pending_changes_and_its_own_failure(tree, shell, tmp_path):
    command = (EXAMPLES / "drift/gpunode-drift.cron").read_text().splitlines()[-1].split(maxsplit=6)[-1]

    def night(before=""):
        shell("site", before + command, SITE=str(tmp_path), METRICS=str(tmp_path / "drift.prom"))
        return (tmp_path / "drift.prom").read_text()

    assert firing(night(), tmp_path) == {"GpuNodeChangesPending", "GpuNodeHasError"}
    tree.apply()
    healthy = night()
    assert firing(healthy, tmp_path) == set()
    assert firing(healthy, tmp_path, hours_later=26) == firing("", tmp_path) == {"GpuNodeDriftCheckBroken"}
    assert firing(night("TARGET=missing.py; "), tmp_path) == {"GpuNodeDriftCheckBroken"}

    released(tree, "1.19.1")
    other_version = night('TARGET="$TARGET --data gpu_toolkit_version=1.20.0"; ')
    assert firing(other_version, tmp_path) == {"GpuNodeChangesPending"}

    tree.apply(default_runtime=True)
    assert {finding.severity for finding in tree.plan(default_runtime=False).findings} == {"warning"}
    only_a_warning = night('TARGET="$TARGET --data gpu_default_runtime=false"; ')
    assert firing(only_a_warning, tmp_path) == {"GpuNodeChangesPending"}
    tree.path(CONTAINERD_CONFIG).unlink()
    tree.path(CONTAINERD_CONFIG).mkdir()
    assert "GpuNodeNotRead" in firing(night(), tmp_path)
