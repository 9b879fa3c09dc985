import base64
import errno
import hashlib
import os
import re
from collections import Counter
from html.parser import HTMLParser

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpunode.errors import HostError
from gpunode.formats.terminal import printable
from gpunode.report import build
from gpunode.report.model import RunReport
from gpunode.report.render import html, prometheus
from gpunode.rules.registry import host_rules
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME
from tests.support.reports import HOSTILE, OTHER_RULE, RULE, command_line, finding, hostile_report, report

MIXED = [
    report("clean"),
    report("broken", finding(explains=[OTHER_RULE])),
    report("dark", not_checked=[{"rule": RULE, "reason": "it is dark"}]),
    build.failed("down", "unreachable: timed out"),
    report("cpu", status="skipped", checked_by=[]),
]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text, self.rows, self._in_cell = [], "", [], False
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]


def page_of(*reports, error=None):
    return html.page(RunReport("doctor", list(reports), error), 0).encode().decode()


def samples(text, name):
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert len({(sample.name, *sample.labels.items()) for sample in found}) == len(found)
    assert {sample.timestamp for sample in found} == {None}
    return [{**sample.labels, "value": sample.value} for sample in found if sample.name == f"gpunode_{name}"]


@pytest.fixture
def gpunode(capsys, monkeypatch):
    return command_line(capsys, monkeypatch)


@pytest.fixture
def root(tree):
    return tree.write(CONTAINERD_CONFIG, "version = 2\n").root


def test_metrics_tell_clean_from_not_checked_and_from_unread():
    text = prometheus.text(RunReport("doctor", MIXED), 0)
    states = {(row["host"], row["rule"]): row["state"] for row in samples(text, "rule_state")}
    expected = ["clean", "error", "not-checked", "unread", None]
    assert [states.get((host.name, RULE)) for host in MIXED] == expected
    assert states["broken", OTHER_RULE] == "symptom"
    assert [row["value"] for row in samples(text, "host_read")] == [1, 1, 1, 0, 1]
    errors = [row["value"] for row in samples(text, "host_rules") if row["state"] == "error"]
    assert errors == [0, 1, 0, 0, 0]


def test_series_do_not_grow_with_findings_and_carry_no_words_of_the_host_but_its_name():
    busy = hostile_report(HOSTILE)
    busy.findings += [finding(f"Pod {number}", severity="warning") for number in range(500)]
    busy.verification *= 2
    text = prometheus.text(RunReport("doctor", [busy]), 0).encode().decode()
    assert len(samples(text, "rule_state")) == len(host_rules())
    assert {row["host"] for row in samples(text, "rule_state")} == {printable(HOSTILE)}
    assert [row["result"] for row in samples(text, "verification_result")] == ["failed"]


def test_files_follow_the_run_and_only_the_metrics_are_public(gpunode, root, tmp_path):
    metrics, page = tmp_path / "g.prom", tmp_path / "g.html"
    for command, state, word in [("doctor", "error", "planned"), ("apply", "cured", "done")]:
        previous = os.umask(0o077)
        try:
            gpunode(command, "--root", root, "--prometheus", metrics, "--html", page, stdin="y\n")
        finally:
            os.umask(previous)
        found = {row["rule"]: row["state"] for row in samples(metrics.read_text(), "rule_state")}
        assert found[RULE] == state
        assert f"{word} edit {CONTAINERD_CONFIG}" in Page(page.read_text()).text
        assert f'+BinaryName = "{RUNTIME}"' in Page(page.read_text()).text
    assert [path.stat().st_mode & 0o777 for path in (metrics, page)] == [0o644, 0o600]
    page.chmod(0o640)
    with metrics.open() as being_scraped:
        gpunode("plan", "--root", root, "--prometheus", metrics, "--html", page)
        assert 'command="apply"' in being_scraped.read()
    assert page.stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g.html", "g.prom", "tree"]


def test_a_failure_replaces_the_last_good_metrics(gpunode, root, tmp_path, monkeypatch):
    def unreachable(session):
        raise HostError("unreachable")

    metrics = tmp_path / "g.prom"
    monkeypatch.setattr("gpunode.fleet.session.Session.examine", unreachable)
    status, out, _ = gpunode("doctor", "--root", root, "--prometheus", metrics)
    assert status == 1 and "could not be read, so nothing was checked" in out
    assert samples(metrics.read_text(), "host_read")[0]["value"] == 0
    assert gpunode("doctor", "--root", root, "--prometheus", metrics, "--data", "gpu_cuont=1")[0] == 1
    assert samples(metrics.read_text(), "run_completed")[0]["value"] == 0


@pytest.mark.parametrize("flag", ["--html", "--prometheus"])
@pytest.mark.parametrize(
    "name", ["no/such/directory", "tree", "link", "pipe", "x" * 300, "-"], ids=lambda x: x[:9]
)
def test_an_unusable_path_stops_apply_before_it_begins(gpunode, tree, root, monkeypatch, flag, name):
    monkeypatch.chdir(root.parent)
    os.symlink("elsewhere", "link")
    os.mkfifo("pipe")
    before = tree.files()
    status, _, errors = gpunode("apply", "-y", "--root", root, flag, name)
    assert (status, tree.files()) == (1, before) and errors.startswith(f"gpunode: {flag} ")


def test_a_forgotten_file_name_costs_no_inventory(gpunode, root, tmp_path):
    inventory = tmp_path / "inventory.py"
    inventory.write_text("mine")
    assert gpunode("doctor", "--html", inventory)[0] == 1
    assert "same file" in gpunode("doctor", "--root", root, "--html", inventory, "--prometheus", inventory)[2]
    assert inventory.read_text() == "mine"


def test_a_full_disk_is_an_error_that_keeps_the_old_file_and_the_report(gpunode, root, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    metrics = tmp_path / "g.prom"
    metrics.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    status, out, errors = gpunode("doctor", "--root", root, "--prometheus", metrics)
    assert (status, metrics.read_text()) == (1, "old") and RULE in out and "No space left" in errors
    assert not list(tmp_path.glob(".*"))


def test_the_grid_has_a_sign_for_each_state_with_the_worst_hosts_first():
    assert Page(page_of(*MIXED)).rows == [
        ["Host, worst first", RULE, OTHER_RULE, f"{len(host_rules()) - 2} other rules"],
        ["down", "!", "!", "!"],
        ["broken", "E", "s", "✓"],
        ["dark", "?", "✓", "✓"],
        ["clean", "✓", "✓", "✓"],
        ["cpu", "", "", ""],
    ]


def test_the_page_loads_nothing_and_its_policy_admits_only_its_own_style():
    source = page_of(*MIXED, hostile_report("a"))
    page = Page(source)
    (style,) = re.findall(r"<style>(.*?)</style>", source, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert page.values("content")[0].startswith(f"default-src 'none'; style-src 'sha256-{digest}';")
    assert not re.search(r"url\(|@import", style) and not page.values("src") and not page.values("style")
    assert set(page.values("href")) <= {f"#{name}" for name in page.values("id")}
    assert set(Counter(page.values("id")).values()) == {1}


@pytest.mark.parametrize("hosts", [1, 2, 5])
def test_a_host_s_words_add_no_element_attribute_or_hidden_character(hosts):
    names = [f"{HOSTILE}{number}" for number in range(hosts)]
    page = Page(page_of(*map(hostile_report, names), error=HOSTILE))
    assert not {"img", "script"} & {tag for tag, _ in page.elements}
    assert not page.values("onerror") and printable(names[0]) in page.values("title")
    assert printable(names[0]) in page.text and page.text.replace("\n", "").isprintable()
    assert all(re.fullmatch(r"#?[a-z0-9-]+", value) for value in page.values("id") + page.values("href"))


def test_a_large_fleet_shows_one_diff_once_and_loses_no_evidence():
    changes = [{"kind": "file", "path": "/etc/a", "diff": "+the line\n", "rules": [RULE]}]
    page = Page(page_of(*(report(f"n{at}", finding(f"Pod {at}."), changes=changes) for at in range(500))))
    assert len(page.rows) == 501 and page.text.count("+the line") == 1
    assert all(f"Pod {at}." in page.text for at in range(500))
