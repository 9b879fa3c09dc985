import itertools
import json
import os
import re

import pytest

from gpunode.cli.snapshot_files import SnapshotFiles
from gpunode.plan.plan import Plan
from gpunode.report import build
from gpunode.report.render import run, summary
from gpunode.report.render.wrapping import wrapped
from gpunode.report.states import rule_states
from gpunode.report.style import Style
from gpunode.report.wording import host_list
from gpunode.rules.rule import Finding, NotChecked
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME
from tests.support.kernels import KernelHost
from tests.support.reports import HOSTILE, OTHER_RULE, RULE, command_line, finding, hostile_report, report
from tests.support.reports import shown as shown_as_plan


@pytest.fixture
def gpunode(capsys, monkeypatch):
    return command_line(capsys, monkeypatch)


@pytest.fixture
def root(tree):
    return tree.write(CONTAINERD_CONFIG, "version = 2\n").root


@pytest.fixture
def fleet(host, tmp_path):
    """Saved snapshots of a healthy host and two broken ones."""
    files = SnapshotFiles(tmp_path / "fleet")
    for name in ("good", "bad-1", "bad-2"):
        snapshot = host.session().examine().host.snapshot
        files.save(name, snapshot.model_copy(update={"host": name}))
        if name == "good":
            host.containerd()
    return files.directory


def shown(*reports, verbose=False):
    return "\n".join(line for line, _ in run.lines(reports, "diagnosis", Style(verbose)))


def statuses(out):
    return {one["name"]: one["status"] for one in json.loads(out)["hosts"]}


def test_doctor_names_the_fault_points_to_plan_and_writes_nothing(gpunode, tree, root):
    before = tree.contents()
    status, out, _ = gpunode("doctor", "--root", root)
    assert (status, tree.contents()) == (2, before)
    assert f"[{RULE}]" in out and f"`gpunode apply --root {root}` makes this change" in out
    assert f"`gpunode plan --root {root}`" in out
    assert "BinaryName" not in out and "pending" not in out and "Found 1 error" in out
    assert (
        f"remove {RULE} from gpu_skip" in gpunode("doctor", "--root", root, "--data", f"gpu_skip={RULE}")[1]
    )
    gpunode("apply", "--root", root, "-y")
    assert gpunode("doctor", "--root", root)[0] == 0


def test_doctor_asks_the_host_once_and_only_to_read(host, monkeypatch):
    host.containerd().write_plan()
    requests, ask = [], host.request
    monkeypatch.setattr(host, "request", lambda request: requests.append(request) or ask(request))
    host.runs(nvidia=RUNTIME).session().examine()
    assert [request.keys() - {"guests"} for request in requests] == [{"reads", "deep"}]


@pytest.mark.parametrize(
    ("severity", "status"), [("error", "errors"), ("warning", "healthy"), ("advice", "healthy")]
)
def test_only_errors_count_even_with_a_change_in_the_plan(host, severity, status):
    plan = host.containerd().plan()
    plan.findings = [Finding(RULE, severity, "Seen.", "Mend.", plan.findings[0].edits)]
    assert build.planned("a", plan).status == "pending"
    assert build.diagnosed("a", plan).status == status


def test_a_failed_check_is_an_error_even_where_no_rule_explains_it(host):
    plan = host.plan(count=3)
    plan.findings = []
    found = build.diagnosed("a", plan)
    assert found.status == "errors"
    assert "NVML on the host: failed" in shown(found) and "Found a failed check" in shown(found)


def test_a_test_container_that_was_never_started_is_not_called_clean(host):
    host.containerd().write_plan()
    found = build.diagnosed("a", host.runs(nvidia=RUNTIME).plan())
    assert found.status == "healthy" and "container-without-gpu" not in rule_states(found)
    assert shown(found).endswith("`gpunode verify` tries the GPUs in one.")
    host.state["containers"] = [{"unit": "containerd.service", "handler": "nvidia", "skipped": "no runc"}]
    assert "container-without-gpu" not in rule_states(host.report())
    host.state["containers"][0]["skipped"] = None
    assert "container-without-gpu" in rule_states(host.report())


def test_rules_that_a_host_of_virtual_machines_is_spared_are_not_called_clean(tmp_path):
    host = KernelHost(tmp_path).unloaded().card("vfio-pci").runs()
    found = build.diagnosed("a", host.plan())
    assert (found.status, found.not_checked) == ("healthy", [])
    assert RULE not in rule_states(found) and rule_states(found)["kernel-module-not-loaded"] == "advice"


def test_a_kind_node_s_errors_come_first_and_its_gaps_are_told(host):
    node = host.plan().host
    worker = Plan(node, [Finding(RULE, "error", "Seen.", "Mend.")], [NotChecked(OTHER_RULE, "it is dark")])
    plan = Plan(node, [Finding("daemon-reload-owed", "warning", "Seen.", "Mend.")], kind_nodes={"w": worker})
    found = build.diagnosed("a", plan)
    assert [one.severity for one in found.findings] == ["error", "warning"]
    assert f"1 rule, because in kind node w, it is dark: {OTHER_RULE}" in shown(found)
    assert rule_states(found)[OTHER_RULE] == "not-checked"


def test_every_part_of_a_finding_is_shown_worst_first():
    error = finding(breaks="Pods.", avoid="Privilege.", explains=[OTHER_RULE])
    host = report("a", finding(severity="advice"), error, finding(rule=OTHER_RULE, severity="advice"))
    parts = ("error: It has no handler.", "Breaks: Pods.", "Next: Add one.")
    assert re.search(".*".join(("Found 1 error", *parts, "advice:")), shown(host), re.DOTALL)
    assert "Avoid" not in shown(host)
    assert f"Avoid: Privilege.\n    Explains: {OTHER_RULE}" in shown(host, verbose=True)


def test_what_was_not_checked_is_brief_and_never_green():
    gaps = [{"rule": f"rule-{number}", "reason": "it is dark"} for number in range(30)]
    partial = report("a", not_checked=gaps)
    verdict, colour = summary.of_diagnosis([partial])
    assert "30 not checked" in verdict and colour == "yellow"
    assert shown(partial).count("it is dark") == 1 and "rule-29" not in shown(partial)
    assert "rule-29" in shown(partial, verbose=True)
    assert summary.of_diagnosis([report("a")])[1] == "green"


def test_items_and_processes_are_shown_and_doctor_keeps_to_the_bad_ones():
    process = {"pid": 42, "name": "python", "workload": "ml/train/main", "memory_bytes": 1 << 30}
    gpu = {"index": 0, "name": "T4", "uuid": "GPU-0", "memory_bytes": None, "processes": [process]}
    items = [
        {"name": "cuInit", "result": "passed"},
        {"name": "Xid", "result": "not-checked", "detail": "why"},
    ]
    one = report("a", verification=[{"where": "host", "result": "passed", "gpus": [gpu], "items": items}])
    for out in (shown_as_plan(one, verbose=True), shown(one, verbose=True)):
        assert "cuInit: passed" in out and "held by python (pid 42) in ml/train/main, 1024 MiB" in out
    assert "Xid: not checked (why)" in shown(one, report("b")) and "cuInit" not in shown(one)
    assert summary.of_diagnosis([one])[1] == "yellow"


def test_a_thousand_hosts_with_one_fault_are_a_screenful_that_keeps_the_odd_one():
    reports = [report(f"gpu-{at:04}", finding(f"Pod train-{at} has no GPU.")) for at in range(1000)]
    reports[777] = report("gpu-0777", finding("Its file is empty.", remedy="Fill it."))
    out = shown(*reports)
    assert len(out.splitlines()) <= 24 and "gpu-[0000-0999] (1000 hosts)" in out
    assert "On gpu-0777: Its file is empty.\n      Next: Fill it." in out
    assert "gpu-[0003-0776], gpu-[0778-0999]" in out and "-v shows" in out
    assert shown(*reports, verbose=True).count("has no GPU") == 999


def test_a_few_versions_are_all_kept_and_what_they_share_is_said_once():
    out = shown(*(report(f"n{at}", finding(f"It is 1.{at % 7}.")) for at in range(100)))
    assert (out.count("It is 1."), out.count("Next")) == (7, 1)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("n11 n8 n9 n10 x", "n[8-11], x"),
        ("n1 n2 n3 n5", "n1, n2, n3 and 1 more"),
        ("a1.lan a2.lan a3.lan a4.lan a5.wan", "a[1-4].lan, a5.wan"),
        ("n01 n02 n03 n04 n5", "n[01-04], n5"),
    ],
)
def test_a_range_names_no_host_that_is_not_in_it(names, expected):
    assert host_list(names.split(), 3) == expected


def test_snapshots_come_as_a_directory_a_list_or_repeated(gpunode, fleet):
    files = sorted(fleet.iterdir())
    status, out, _ = gpunode("doctor", "--snapshot", fleet, "--json")
    assert (status, statuses(out)) == (2, {"bad-1": "errors", "bad-2": "errors", "good": "healthy"})
    assert gpunode("doctor", "--snapshot", *files, "--json")[1] == out
    assert gpunode("doctor", "--json", "--snapshot", files[0], "--snapshot", fleet)[1] == out
    assert "\nbad-1, bad-2\n" in gpunode("doctor", "--snapshot", fleet)[1]
    assert "3 hosts: 1 with warnings, 2 to change." in gpunode("plan", "--snapshot", fleet)[1]


def test_a_bad_snapshot_fails_alone_and_namesakes_are_kept_apart(gpunode, fleet):
    (fleet / "torn.json").write_text("{")
    (fleet / "bad-1.json").write_text((fleet / "bad-1.json").read_text().replace('"bad-1"', '"good"'))
    status, out, _ = gpunode("doctor", "--snapshot", fleet, "--json")
    assert status == 1
    assert statuses(out) == {
        f"good ({fleet}/bad-1.json)": "errors",
        "bad-2": "errors",
        f"good ({fleet}/good.json)": "healthy",
        f"{fleet}/torn.json": "failed",
    }
    assert "4 hosts: 1 could not be read, 2 with errors, 1 " in gpunode("doctor", "--snapshot", fleet)[1]


def test_an_empty_directory_is_no_healthy_fleet(gpunode, tmp_path):
    status, _, errors = gpunode("doctor", "--snapshot", tmp_path)
    assert status == 1 and "holds no snapshot" in errors


@pytest.mark.parametrize("command", ["doctor", "plan"])
def test_only_a_terminal_gets_colour_and_wrapping(gpunode, root, monkeypatch, command):
    monkeypatch.setattr(os, "environ", {"COLUMNS": "40"})
    piped = gpunode(command, "--root", root)[1]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    coloured = gpunode(command, "--root", root)[1]
    plain = re.sub(r"\x1b\[\d+m", "", coloured)
    assert "\x1b" not in piped and "\x1b[31m  error: " in coloured
    assert plain.split() == piped.split() and plain.count("\n") > piped.count("\n")
    assert all(line in plain for line in piped.splitlines() if line.lstrip().startswith("+"))
    os.environ["NO_COLOR"] = "1"
    assert gpunode(command, "--root", root)[1] == piped


def test_wrapping_leaves_paths_and_commands_whole():
    line = "  Run `nvidia-ctk cdi  generate --output=x`, then read /etc/nvidia-container-runtime/a.toml now."
    assert wrapped(line, 20) == [
        "  Run",
        "    `nvidia-ctk cdi  generate --output=x`,",
        "    then read",
        "    /etc/nvidia-container-runtime/a.toml",
        "    now.",
    ]


def test_a_host_can_neither_drive_the_terminal_nor_forge_a_line():
    one, other = hostile_report(HOSTILE), hostile_report("b")
    for view, reports in itertools.product(("diagnosis", "plan", "result"), ([one], [one, other])):
        lines = run.lines(reports, view, Style(verbose=True))
        assert all(line.isprintable() for line, _ in lines)
        assert any("\\x1b]0;t\\x07" in line for line, _ in lines)
    assert not re.search(r"(?m)^}#", shown(one) + shown(one, other))
