"""What a plan reads like, as text and as Markdown."""

import re

import pytest
from markdown_it import MarkdownIt

from gpunode.plan.changes.base import FileChange
from gpunode.report.changes import fingerprint, unified_diff
from gpunode.report.model import RunReport
from gpunode.report.render import markdown
from gpunode.report.render.change_lines import signature
from gpunode.report.render.run import Backlog
from gpunode.report.style import Style, source_arguments
from tests.support.hosts import CONTAINERD_CONFIG
from tests.support.reports import HOSTILE, RULE, command_line, finding, hostile_report, report, shown

RESTART = {"unit": "docker.service", "rules": [RULE], "stops_workloads": False, "also_loads": []}


@pytest.fixture
def gpunode(capsys, monkeypatch):
    return command_line(capsys, monkeypatch)


def edit(*lines, path="/etc/a.toml", at=1, old=None):
    diff = "".join(
        f"{line}\n" for line in (f"--- {old or path}", f"+++ {path}", f"@@ -{at} +{at} @@", *lines)
    )
    return {"kind": "file", "path": path, "diff": diff, "rules": [RULE]}


def pending(name, *changes, **fields):
    fields = {"status": "pending", "restarts": [RESTART], **fields}
    return report(name, finding(cure="planned"), changes=changes or [edit("+a = 1")], **fields)


def test_the_verdict_is_first_and_the_totals_are_last():
    first, *_, last = shown(report("a"), pending("b"), pending("c")).split("\n")
    assert first == "3 hosts: 1 healthy, 2 to change."
    assert last == "Plan for 2 hosts: change 2 files and restart 2 services. No workload stops."


def test_forty_hosts_with_one_change_take_no_more_lines_than_one():
    hosts = [pending(f"gpu-{at:02}", edit(f' name = "{at}"', " b = 2", "+a = 1", at=at)) for at in range(40)]
    text = shown(*hosts)
    assert text.count("\n") <= shown(hosts[0]).count("\n") and "gpu-[00-39] (40 hosts)" in text
    assert "\n     b = 2\n    +a = 1\n" in text and "name =" not in text
    assert shown(*hosts, verbose=True).count("+a = 1") == 40


FAR = "".join(f"k{at} = 1\n" for at in range(5))


def changing(before, after):
    change = FileChange("/etc/a.toml", None, before, after)
    return {**edit(), "diff": unified_diff(change), "fingerprint": fingerprint(change)}


@pytest.mark.parametrize(
    ("table", "value", "is_same"),
    [
        ("# more\n[t]", "masked-00000000-0-secret", True),
        ("[u]", "masked-00000000-0-secret", False),
        ("[t]", "masked-00000001-0-secret", False),
        ("[t]", "2", False),
    ],
)
def test_only_the_same_change_is_shown_once_and_shares_a_canary(table, value, is_same):
    one = pending("a", changing(f"[t]\n{FAR}", f"[t]\n{FAR}a = masked-00000000-0-secret\n"))
    other = pending("b", changing(f"{table}\n{FAR}", f"{table}\n{FAR}a = {value}\n"))
    assert shown(one, other).count("restart docker.service") == (1 if is_same else 2)
    assert (signature(one) == signature(other)) == is_same


def test_a_new_table_is_the_same_change_whichever_table_it_follows():
    hosts = (pending(name, changing(f"[{name}]\n", f"[{name}]\n\n[new]\na = 1\n")) for name in "ab")
    assert "\na, b\n" in shown(*hosts)


def test_what_is_interrupted_is_named_for_each_host_and_totalled():
    def stopping(name, *workloads):
        risk = {"subject": "docker.service", "cause": "A restart stops them", "workloads": workloads}
        return pending(name, restarts=[{**RESTART, "stops_workloads": True}], disruptions=[risk])

    text = shown(stopping("a", "web", "db"), stopping("b", "train"), pending("c"))
    assert "interrupts: A restart stops them: web, db.\n    on a\n" in text
    assert text.endswith("This interrupts 3 workloads on a, b.")
    drained = pending("d", {"kind": "drain", "path": "node-d", "rules": [RULE]})
    assert shown(drained).endswith("The drain evicts the pods on d.")


def test_only_gpunodes_own_programs_and_long_generated_specs_are_folded():
    script = edit("+echo", path="/etc/gpunode/devices.sh", old="/dev/null")
    spec = edit(*["+spec"] * 30, path="/etc/cdi/nvidia.yaml", old="/dev/null")
    config = edit(*["+key"] * 30, path="/etc/containerd/config.toml", old="/dev/null")
    host = pending("a", script, spec, config)
    assert [word in shown(host) for word in ("+echo", "+spec", "+key")] == [False, False, True]
    assert all(word in shown(host, verbose=True) for word in ("+echo", "+spec", "+key"))
    assert "+echo" in shown(pending("a", edit("+echo", path="/etc/gpunode/devices.sh")))
    assert "+echo" in shown(pending("a", {**script, "may_be_customised": True}))


def test_a_blocked_fix_has_one_next_step_and_no_remedy_beside_it():
    text = shown(report("a", finding(cure="withheld", withheld="The Operator writes it. Set its chart.")))
    assert "Next: The Operator writes it. Set its chart." in text and "Add one." not in text
    assert text.endswith("Plan: change nothing. That leaves a as described above.")


def test_the_totals_of_a_bootstrap_do_not_hide_a_reboot_that_is_still_to_be_planned():
    stages = [
        {
            "name": "driver",
            "status": "pending",
            "summary": "",
            "steps": [{"kind": "fetch", "text": "fetch a"}],
        },
        {"name": "reboot", "status": "waiting", "summary": "A reboot is needed."},
    ]
    assert shown(report("a", status="pending", stages=stages)).endswith(
        "Plan so far for 1 host: change 1 file and restart nothing. These changes stop no workload. "
        "The later stages will add to this, and may reboot a."
    )


def test_a_failed_change_is_not_said_to_have_stopped_no_workload():
    failed = pending("a", status="failed", outcome="rolled-back", message="It was rolled back.", run="r1")
    assert shown(failed, view="result").endswith("The change failed on a. The run's id is r1.")


def test_a_result_names_the_hosts_that_had_nothing_to_apply_and_are_not_well():
    backlog = Backlog()
    for host in (pending("a"), report("b", finding()), report("c", status="failed", message="No route.")):
        backlog.add(host, "plan")
    backlog.take(Style())
    backlog.add(
        pending("a").model_copy(update={"status": "changed", "applied": True, "findings": []}), "result"
    )
    text = "\n".join(line for line, _ in backlog.take(Style()))
    assert text.startswith("3 hosts: 1 changed, 1 with errors, 1 failed.\n\nc\n  Failed. No route.")
    assert text.endswith("Errors remain on b.")


def test_a_suggested_permission_reaches_only_the_hosts_that_need_it():
    waiting = finding(cure="withheld", withheld="Run `gpunode apply --data gpu_allow=disrupt`.")
    text = shown(report("a", waiting), pending("b"), source=("hosts.py", "--limit", "all", "--sudo"))
    assert "`gpunode apply hosts.py --sudo --limit a --data gpu_allow=disrupt`" in text
    assert text.endswith("It does not fix every error on a.")


def test_a_suggested_command_has_the_runs_arguments_and_no_secret():
    data = (
        "gpu_allow=disrupt",
        "gpu_proxy=http://me:hunter2@x",
        "gpu_k3s_token=hunter2",
        "_sudo_password=hunter2",
    )
    source = source_arguments(
        ["my hosts.py"], {"--limit": ("a",), "--sudo": True, "--port": None, "--data": data}
    )
    assert Style(source=source).completed("Run `gpunode revert --all`.") == (
        "Run `gpunode revert 'my hosts.py' --limit a --sudo --data gpu_allow=disrupt "
        "--data gpu_proxy=... --data gpu_k3s_token=... --all`."
    )
    assert Style(source=("--root", "/mnt")).completed("`gpunode verify`") == "`gpunode verify`"


@pytest.mark.parametrize("flag", ["--dry", "--dry-run"])
def test_a_dry_run_changes_nothing_even_with_yes(gpunode, tree, tmp_path, flag):
    page = tmp_path / "plan.md"
    tree.write(CONTAINERD_CONFIG, "version = 2\n")
    for command in ("apply", "revert"):
        before = tree.contents()
        status, out, _ = gpunode(command, "--root", tree.root, "-y", flag, "--markdown", page)
        assert (status, tree.contents()) == (2, before) and "Plan for 1 host" in out
        assert f"gpunode {command}" in page.read_text() and "```diff" in page.read_text()
        assert gpunode(command, "--root", tree.root, "-y")[0] == 0
    assert gpunode("init", tree.root / "new", flag)[0] == 0 and not (tree.root / "new").exists()


@pytest.mark.parametrize("command", ["bootstrap", "cluster apply", "cluster recover", "cluster smoke"])
def test_the_other_changing_commands_take_the_same_flags(gpunode, command):
    assert "--dry, --dry-run" in gpunode(*command.split(), "--help")[1]


def rendered(*reports):
    return MarkdownIt().render(markdown.page(RunReport("plan", list(reports), view="plan")))


def test_markdown_folds_the_diffs(gpunode, tree, tmp_path):
    tree.write(CONTAINERD_CONFIG, "version = 2\n")
    assert gpunode("plan", "--root", tree.root, "--markdown", tmp_path / "plan.md")[0] == 2
    page = MarkdownIt().render((tmp_path / "plan.md").read_text())
    assert page.index("1 host: 1 to change.") < page.index("<details>") < page.index("Plan for 1 host")
    assert re.search(
        r'<details><summary>[^<]*</summary>\s*<pre><code class="language-diff">[^<]*\+Binary', page
    )


@pytest.mark.parametrize(
    "words",
    [
        HOSTILE,
        "@all #1 !2 :smile: www.x.example https://x.example",
        "[a](b) *c* _d_ $e$ &amp; \\",
        "```\n/merge",
    ],
)
def test_a_hosts_words_stay_text_in_markdown(words):
    host = hostile_report(words)
    host.findings[0].evidence, host.changes[0].diff = (
        words,
        edit(*(f"+{line}" for line in words.split("\n")))["diff"],
    )
    page = rendered(host)
    allowed = {"h2", "h3", "p", "strong", "ul", "li", "code", "pre", "details", "summary"}
    assert set(re.findall(r"</?(\w+)", page)) <= allowed
    prose = re.sub(r"(?s)<code.*?</code>|<[^>]*>|&quot;", "", page)
    assert not re.search(r"[@#!/\\$*_&]|:\w|www\.", prose), prose
