"""Nothing that is off the allow-list is shown or saved, and a saved snapshot is evaluated as its host was."""

import json
import re
from unittest import mock

import pytest

from gpunode.fleet.session import Session, settings_from
from gpunode.model.cdi.refresh import ENV_FILE
from gpunode.model.gpu.device_units import OLD_SERVICE, OLD_TIMER, UNITS
from gpunode.model.snapshot.export import shareable
from gpunode.onhost import outgoing
from gpunode.onhost.collect import reader
from gpunode.onhost.system.tree import Tree
from gpunode.plan.changes.base import FileChange
from gpunode.report import build
from gpunode.report.changes import unified_diff
from gpunode.transport.offline import SavedTransport
from tests.support import planted, real_files
from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, RUNTIME, TOOLKIT_CONFIG, Answering
from tests.support.kernels import KernelHost
from tests.support.planted import leaks, plant
from tests.support.project import PROJECT
from tests.support.reports import command_line

DAEMON_JSON = "/etc/docker/daemon.json"
SNAP_ARGS = "/var/snap/microk8s/current/args"
K3S_UNIT = plant("[Service]\nEnvironment=A=@@\nExecStart=/usr/bin/k3s server --kubelet-arg=a=@@ --b @@\n")
TREES = {
    "containerd": {CONTAINERD_CONFIG: planted.CONTAINERD},
    "k3s": {
        "/etc/rancher/k3s/config.yaml": planted.K3S_CONFIG,
        "/etc/systemd/system/k3s.service": K3S_UNIT,
        f"{K3S_DIRECTORY}/config.toml.tmpl": planted.TEMPLATE,
        "/etc/rancher/k3s/registries.yaml": plant("configs:\n  mirror.example:\n    auth: {username: @@}\n"),
        f"{K3S_DIRECTORY}/config.toml": planted.CONTAINERD,
    },
    "docker": {DAEMON_JSON: planted.DAEMON_JSON},
    "crio": {"/etc/crio/crio.conf": planted.CRIO},
    "k0s": {
        "/etc/k0s/containerd.toml": "# k0s_managed=true\nversion = 2\n",
        "/etc/k0s/containerd.d/site.toml": planted.CONTAINERD,
    },
    "microk8s": {
        f"{SNAP_ARGS}/containerd-template.toml": planted.CONTAINERD,
        f"{SNAP_ARGS}/kubelet": plant("--node-labels=@@\n--site @@  # @@\n"),
    },
    "podman": {
        "/usr/bin/podman": plant("#!/bin/sh\nSITE=@@ exec /opt/podman --site @@\n"),
        "/etc/containers/containers.conf": plant('[containers]\nenv = ["SITE=@@"]\n'),
        "/etc/cdi/nvidia.yaml": planted.CDI_SPEC,
        "/etc/cdi/old.yaml": planted.CDI_SPEC,
        ENV_FILE: planted.VARIABLES,
    },
}
LAB_PARTS = [
    part
    for part in sorted(PROJECT.glob("lab/parts/*"))
    if any(file.suffix in (".toml", ".tmpl", ".json", ".yaml", ".env") for file in part.rglob("*"))
    or part.name == "crio"
]
SETTINGS = {"gpu_default_runtime": True, "gpu_toolkit_config": {"nvidia-container-cli.no-cgroups": True}}


def fill(tree, files):
    tree.program(RUNTIME).write(TOOLKIT_CONFIG, planted.TOOLKIT)
    for path, text in files.items():
        tree.write(path, text, 0o755 if "/bin/" in path else 0o644)
    return tree


def reports(channel, settings):
    plan = Session("host", channel, settings_from(settings)).plan()
    return plan, [build.planned("host", plan).model_dump(), build.diagnosed("host", plan).model_dump()]


def evaluated_alike(tree, **settings):
    """Returns all that was shown and saved."""
    plan, live = reports(tree, settings)
    saved = json.dumps(shareable(plan.host.snapshot))
    assert reports(SavedTransport(json.loads(saved)), settings)[1] == live
    assert "masked-" not in str(live)
    return live, saved


def assert_masking_changes_no_verdict(tree):
    masked = reports(tree, SETTINGS)[0]
    with mock.patch.object(reader, "mask", lambda path, text: (text, {})):
        plain = reports(tree, SETTINGS)[0]
    assert [(finding.rule, finding.blocked_reason) for finding in masked.findings] == [
        (finding.rule, finding.blocked_reason) for finding in plain.findings
    ]
    assert {path: tree.after(masked, path) for path in masked.files} == {
        path: change.after for path, change in plain.files.items()
    }


@pytest.mark.parametrize("engine", TREES)
def test_no_planted_secret_is_shown_or_saved_and_none_is_lost(tree, engine, tmp_path, capsys, monkeypatch):
    gpunode, out = command_line(capsys, monkeypatch), tmp_path / "out"
    before = fill(tree, TREES[engine]).contents()
    shown = [*evaluated_alike(tree, **SETTINGS)]
    assert_masking_changes_no_verdict(tree)
    shown += gpunode("snapshot", "--root", tree.root, "-o", out)
    asked = ("--data", "gpu_default_runtime=true")
    files = ("--html", out / "a.html", "--prometheus", out / "a.prom", "--markdown", out / "a.md")
    shown += gpunode("plan", "--root", tree.root, *asked, *files)
    assert re.search(r"\n    [-+]", shown[-2])
    shown += gpunode("apply", "--root", tree.root, *asked, "-y", "--json")
    for path, (text, _) in before.items():
        assert not text or path.name == "old.yaml" or set(leaks(text)) <= set(leaks(path.read_text()))
    shown += gpunode("revert", "--root", tree.root, "-y")
    assert re.search(r"\n    [-+]", shown[-2]) and tree.contents() == before
    assert leaks(*shown, *(file.read_text() for file in out.iterdir())) == []


def test_dozens_are_planted():
    assert len(set(leaks(TREES, planted.TOOLKIT))) > 48


@pytest.mark.parametrize("engine", TREES)
@pytest.mark.parametrize("mistake", [('"', ""), ("\n", " "), ("=", ""), ("]", "")])
def test_a_file_that_does_not_parse_gives_none_away(tree, engine, mistake):
    files = {path: text[:40] + text[40:].replace(*mistake, 3) for path, text in TREES[engine].items()}
    assert leaks(*evaluated_alike(fill(tree, files))) == []


@pytest.mark.parametrize("file", real_files.each(*real_files.PLACES))
def test_a_real_file_is_evaluated_alike_when_saved(tree, file):
    evaluated_alike(real_files.placed(tree.program(RUNTIME), file), **SETTINGS)
    assert_masking_changes_no_verdict(tree)


@pytest.mark.parametrize("part", LAB_PARTS, ids=lambda part: part.name)
def test_the_labs_files_are_evaluated_alike_when_saved(tree, part):
    files = {f"/{path.relative_to(part)}": path.read_bytes() for path in part.rglob("*") if path.is_file()}
    evaluated_alike(fill(tree, {path.replace("/100/", "/current/"): text for path, text in files.items()}))
    assert_masking_changes_no_verdict(tree)


def test_a_link_that_is_to_go_is_in_the_saved_plan_too(host):
    timer, link = f"{UNITS}/{OLD_TIMER}", host.path(f"{UNITS}/timers.target.wants/{OLD_TIMER}")
    host.write(timer, "[Timer]\n").write(f"{UNITS}/{OLD_SERVICE}", "[Service]\n")
    link.parent.mkdir()
    link.symlink_to(timer)
    live, _ = evaluated_alike(host)
    assert f"/{link.relative_to(host.root)}" in [change["path"] for change in live[0]["changes"]]


def test_a_diff_shows_what_changes_and_where(tree):
    (change,) = fill(tree, TREES["docker"]).report().changes
    assert change.diff.splitlines()[3:8] == [
        '   "registry-mirrors": ["***"],',
        '   "labels": ["***"],',
        '   "log-opts": {"splunk-url": "***", "tag": "***"},',
        '-  "shutdown-timeout": ***',
        '+  "shutdown-timeout": ***,',
    ]
    assert f'"path": "{RUNTIME}"' in change.diff


def test_a_revert_shows_all_of_a_unit_that_gpunode_made(tree):
    unit, session = "/etc/systemd/system/gpunode-a.service", tree.session()
    plan = session.plan()
    plan.files[unit] = FileChange(unit, None, None, "[Service]\nExecStart=/bin/made here\n")
    assert session.apply(plan).applied
    assert "-ExecStart=/bin/made here" in {change.path: change.diff for change in tree.revert().changes}[unit]


def test_a_long_run_of_masked_lines_that_go_takes_one_line():
    diff = unified_diff(FileChange("/a", None, "a = 1\n" + "# masked-00000000-1-secret\n" * 50, None))
    assert diff.splitlines()[3:] == ["-a = 1", "-*** (50 masked lines)"]


def test_a_value_that_was_asked_for_is_shown_under_any_key_and_written_once(tree):
    fill(tree, {})
    asked = {"nvidia-container-cli.licence": "site-wide", "new-table.count": 4096}
    diff = tree.report(toolkit_config=asked).changes[0].diff
    assert '-licence = "***"\n+licence = "site-wide"\n' in diff
    assert tree.apply(toolkit_config=asked).applied and tree.plan(toolkit_config=asked).is_empty
    evaluated_alike(tree, gpu_toolkit_config=asked)
    unasked = SavedTransport(shareable(tree.plan().host.snapshot))
    plan, _ = reports(unasked, {"gpu_toolkit_config": asked})
    assert plan.is_empty and "toolkit-config-differs" in [skipped.rule for skipped in plan.not_checked]


def test_the_kernels_files_give_none_away(tmp_path):
    host = KernelHost(tmp_path).write("/etc/sysctl.d/50-site.conf", planted.SYSCTL)
    host.tunable("fs.inotify.max_user_instances", 128).process(5, 128, name="kubelet")
    host.write("/etc/modprobe.d/site.conf", plant("install nvidia_uvm /bin/false; notify @@\n"))
    ask = host.request
    host.request = lambda request: outgoing.cleaned(Tree(str(host.root)), request, ask(request))
    live, saved = evaluated_alike(host)
    assert "+fs.inotify.max_user_instances = 1024\\n net.core.site = ***" in str(live)
    assert "install nvidia_uvm /bin/false ***" in saved and leaks(live, saved) == []


def test_a_kind_node_and_a_snapshot_of_format_1_obey_it_too():
    document = json.loads((PROJECT / "tests/core/stored/format-1/snapshot.json").read_text())
    old = planted.CONTAINERD.replace(
        '  username = "', '  password = "masked-1a2b3c4d-0-secret"\n  username = "'
    )
    document["files"][CONTAINERD_CONFIG]["content"] = old
    document["verdicts"] = {"/docker.service": f"bad value {planted.SECRET.findall(planted.REGISTRY)[-2]}"}
    kind_node = {
        "id": "a",
        "name": "kind-worker",
        "runtime": "nvidia",
        "asks_for_gpus": True,
        "has_driver": True,
    }
    document["guests"] = [{**kind_node, "snapshot": dict(document)}]
    plan, shown = reports(SavedTransport(document), {})
    assert 'X-Store-Api = ["***"]' in shown[0]["changes"][0]["diff"]
    saved = shareable(plan.host.snapshot)
    assert "X-Store-Api" in str(saved["guests"]) and leaks(shown, saved) == []


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ('invalid duration "swordfish"', 'invalid duration "***"'),
        ("invalid mirror: https://m.example/?sig=opensesame", "invalid mirror: ***"),
        ("bad signature opensesame", "bad signature ***"),
        ("cannot use `k9Xq2vLm...` here", "cannot use `***...` here"),
        ("3| # the door code is rosebud", "3| # ***"),
        ("got 4815162342, and SITE is tangerine", "got ***, and SITE is ***"),
        ("hosts.toml: bad header marzipan", "hosts.toml: bad header ***"),
        ("/opt/site/blockio.yaml: no class liquorice", "/opt/site/blockio.yaml: no class ***"),
        ("fork/exec /opt/hook2go: no such file; /dev/fuse is no device of multi-user.target", None),
        ("unknown runtime nvidia: the code is bad in /srv/data", None),
    ],
)
def test_a_programs_words_lose_what_they_quote_from_a_file(tree, said, shown):
    lines = ['root = "/srv/data"', 'a = "swordfish"', "# the door code is rosebud", "b = 4815162342"]
    lines += ['c = ["https://m.example/?sig=opensesame", "k9Xq2vLm7PwZ", "nvidia"]']
    tree.write(CONTAINERD_CONFIG, "\n".join(lines))
    tree.write("/etc/systemd/system/containerd.service", "[Service]\nEnvironmentFile=/a\nExecStart=/b\n")
    tree.write("/etc/containerd/certs.d/a.example/hosts.toml", '[header]\nX-Site = "marzipan"\n')
    tree.write("/opt/site/blockio.yaml", "Classes: liquorice\n")
    tree.write(
        "/etc/containerd/base.json", '{"a": "/opt/hook2go", "b": "/dev/fuse", "c": "multi-user.target"}'
    )
    requests = []
    tree.write("/a", "SITE=tangerine\n")
    Session(
        "host",
        Answering(lambda request: requests.append(request) or tree.request(request)),
        settings_from({}),
    ).plan()
    assert tree.request({**requests[0], "words": said}) == {"words": shown or said}
