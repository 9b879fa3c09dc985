"""Templates and containerd drop-ins, which k3s and RKE2 treat alike."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.errors import RefusalError
from gpunode.formats import toml
from gpunode.runtimes import k3s_template_edits as rework
from gpunode.runtimes.engine import runtimes_key
from gpunode.runtimes.k3s_installs import SOCKET
from gpunode.runtimes.k3s_template import Template
from tests.support.hosts import K3S_FOLDER, OPERATOR, RUNTIME, V2, V3, Tree
from tests.support.rancher import (
    BASE,
    FROZEN,
    HASHED,
    RKE2_FOLDER,
    default_table,
    nvidia_tables,
    rke2,
    snippet,
)

OLD = "1.30.4"
BROKEN, IGNORED = "k3s-template-broken", "k3s-template-ignored"
V2_TEMPLATE, V3_TEMPLATE = f"{K3S_FOLDER}/config.toml.tmpl", f"{K3S_FOLDER}/config-v3.toml.tmpl"
CONFIG = "/etc/rancher/k3s/config.yaml"
DEFAULT = f"{CONFIG}.d/zz-gpunode.yaml"
DROP_INS = f"{K3S_FOLDER}/config-v3.toml.d"
ELSEWHERE = "/opt/bin/nvidia-container-runtime"
KATA = f'[{V2}.containerd.runtimes.kata]\n  runtime_type = "io.containerd.kata.v2"\n'
COPY = f"""version = 2
{{{{ if .NodeConfig.AgentConfig.Snapshotter }}}}
[{V2}.containerd]
  snapshotter = "{{{{ .NodeConfig.AgentConfig.Snapshotter }}}}"
{{{{ end }}}}
[{V2}.containerd.runtimes.runc.options]
  SystemdCgroup = {{{{ .SystemdCgroup }}}}
{{{{ range $k, $v := .ExtraRuntimes }}}}
[{V2}.containerd.runtimes."{{{{ $k }}}}".options]
  BinaryName = "{{{{ $v.BinaryName }}}}"
  SystemdCgroup = {{{{ $.SystemdCgroup }}}}
{{{{ end }}}}
"""


def off_the_path(host):
    host.program(ELSEWHERE).path(RUNTIME).unlink()
    return host


def importing(host, version=3):
    folder, table = ("config-v3.toml.d", V3) if version == 3 else ("config.toml.d", V2)
    rendered = f'version = {version}\nimports = ["{K3S_FOLDER}/{folder}/*.toml"]\n'
    runc = f"[{table}.containerd.runtimes.runc.options]\nSystemdCgroup = true\n"
    return host.write(f"{K3S_FOLDER}/config.toml", rendered + runc)


def findings(host, rule=BROKEN, **settings):
    return [one for one in host.plan(**settings).findings if one.rule == rule]


SPELLINGS = {
    "plain": snippet(),
    "crlf": snippet().replace("\n", "\r\n"),
    "bom": "\ufeff" + snippet(),
    "no final newline": snippet().rstrip(),
    "tabs and single quotes": snippet().replace("  ", "\t").replace('"', "'"),
    "inline": f"version = 2\n{default_table()}runtimes.nvidia.options = {{ binaryName = '{RUNTIME}' }}\n",
    "bare name": snippet("nvidia-container-runtime"),
    "binary gone": snippet(f"{OPERATOR}/nvidia-container-runtime"),
}


@pytest.mark.parametrize("version", [OLD, "1.33.1"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_snippet_goes_and_its_default_stays(host, spelling, version):
    host.k3s(version).write(V2_TEMPLATE, SPELLINGS[spelling]).unit_state["active"] = "activating"
    host.live = {"error": "refused"}
    plan = host.write_plan()
    assert plan.files.keys() == {V2_TEMPLATE, DEFAULT} and not host.path(V2_TEMPLATE).exists()
    assert plan.restarts["k3s.service"].default == "nvidia"
    assert not host.runs("nvidia", nvidia=RUNTIME).rules()


def test_a_snippet_is_mended_on_rke2_and_comes_back(tree):
    original = tree.write(f"{RKE2_FOLDER}/config.toml.tmpl", snippet(), 0o600).contents()
    tree.apply()
    assert tree.read("/etc/rancher/rke2/config.yaml.d/zz-gpunode.yaml").endswith(": nvidia\n")
    assert tree.plan().is_empty
    tree.revert()
    assert tree.contents() == original


def test_a_snippets_comments_and_undetected_binary_stay(host):
    text = "# ask Ann\r\n" + ("version = 2\n" + nvidia_tables(binary=ELSEWHERE)).replace("\n", "\r\n")
    off_the_path(host).k3s().write(V2_TEMPLATE, text).write_plan()
    after = host.read(V2_TEMPLATE)
    assert after.startswith(BASE.replace("\n", "\r\n") + "# ask Ann\r\n") and after.count(ELSEWHERE) == 1
    assert "\n" not in after.replace("\r\n", "")
    assert not host.runs(nvidia=ELSEWHERE).rules()


@pytest.mark.parametrize("wanted", [True, False])
def test_the_mend_and_the_default_setting_agree_in_one_run(host, wanted):
    text = "version = 2\n" + nvidia_tables() if wanted else snippet()
    host.k3s().write(V2_TEMPLATE, text).runs("runc" if wanted else "nvidia", nvidia=RUNTIME)
    host.write_plan(default_runtime=wanted)
    assert (host.path(DEFAULT).exists(), host.path(V2_TEMPLATE).exists()) == (wanted, False)


def test_an_empty_v3_template_does_not_wake_the_v2_one_as_it_goes(host):
    host.k3s().write(V3_TEMPLATE, "").write(V2_TEMPLATE, BASE + KATA).write_plan()
    assert host.read(V3_TEMPLATE) == BASE


def test_a_snippet_that_was_never_loaded_costs_no_restart(host):
    plan = host.k3s().runs(nvidia=RUNTIME).start_now().write(V2_TEMPLATE, "").plan(only=BROKEN)
    assert (list(plan.files), plan.restarts) == ([V2_TEMPLATE], {})


def test_a_loaded_snippet_that_was_only_touched_is_not_removed_behind_the_engines_back(host):
    host.k3s().runs("nvidia", nvidia=RUNTIME).write(f"{K3S_FOLDER}/config.toml", snippet()).start_now()
    assert list(host.write(V2_TEMPLATE, snippet()).plan(only=BROKEN).restarts) == ["k3s.service"]


def test_a_detected_handler_on_another_cgroup_driver_does_not_become_the_default(host):
    host.k3s(OLD).write(V2_TEMPLATE, COPY.replace("  SystemdCgroup = {{ $.SystemdCgroup }}\n", ""))
    assert (
        "another cgroup driver" in host.finding("nvidia-not-default-runtime", default_runtime=True).withheld
    )
    assert host.write(V2_TEMPLATE, COPY).finding("nvidia-not-default-runtime", default_runtime=True).edits


def test_a_skipped_mend_is_not_brought_along_by_other_cures(host):
    host.k3s().write(V3_TEMPLATE, BASE + nvidia_tables(V3))
    assert host.plan(skip=BROKEN, default_runtime=True).is_empty


def test_an_option_that_the_mend_wakes_is_announced(host):
    host.k3s().write(V2_TEMPLATE, "").write(CONFIG, "default-runtime: nvidia\n")
    assert any("Without it, nvidia is the default" in notice for notice in host.plan().notices)


@pytest.mark.parametrize(
    ("text", "config", "reason"),
    [
        (snippet(ELSEWHERE), "", f"the binary {ELSEWHERE}, and k3s would give it {RUNTIME}"),
        (snippet(), "snapshotter: native", "snapshotter native"),
        (snippet(), "kubelet-arg: [cgroup-driver=cgroupfs, v=2]", "no pod would start"),
        (BASE + nvidia_tables() + "SystemdCgroup = false\n", "", "nvidia.options.SystemdCgroup"),
        ("version = 2\n" + default_table(name="runc"), "default-runtime: nvidia", "makes runc the default"),
        (
            BASE + nvidia_tables() + "NoPivotRoot = true\n",
            "",
            "lose containerd.runtimes.nvidia.options.NoPivotRoot",
        ),
        (BASE + "{{ if .Program }}\n" + nvidia_tables() + "{{ end }}", "", "mixed with template actions"),
    ],
)
def test_a_mend_that_would_lose_something_is_explained(host, text, config, reason):
    host.k3s().program(ELSEWHERE).write(V2_TEMPLATE, text).write(CONFIG, config).runs(nvidia=RUNTIME)
    assert reason in host.finding(BROKEN).withheld
    assert host.plan().is_empty


def test_a_choice_of_cgroupfs_is_a_setting_of_the_users(host):
    host.k3s().write(V2_TEMPLATE, snippet() + "SystemdCgroup = false\n").runs("nvidia", nvidia=RUNTIME)
    assert host.finding(BROKEN).remedy.endswith("nvidia.options.SystemdCgroup.")
    assert host.report().status == "errors"
    assert host.plan(fix=BROKEN).is_empty
    host.k3s(command="server --kubelet-arg=cgroup-driver=cgroupfs")
    assert "no pod would start" in host.write(V2_TEMPLATE, snippet()).finding(BROKEN).withheld


def test_pods_that_started_on_a_snippet_need_consent_to_leave_it(host):
    host.k3s().pod("old", socket=SOCKET, started=time.time() - 60).runs("nvidia", nvidia=RUNTIME)
    host.write(V2_TEMPLATE, snippet()).write(f"{K3S_FOLDER}/config.toml", snippet()).start_now()
    assert V2_TEMPLATE in host.plan().files
    host.pod("new", socket=SOCKET, started=time.time())
    assert "restarts them: default/new/main." in host.finding(BROKEN).withheld and host.plan().is_empty
    assert V2_TEMPLATE in host.plan(allow="disrupt", drain=False).files


def test_a_revert_to_a_snippet_needs_consent_under_pods(host):
    Tree(host.k3s().write(V2_TEMPLATE, snippet()).root).apply()
    importing(host).runs("nvidia", nvidia=RUNTIME).pod("web", socket=SOCKET, started=time.time()).start_now()
    with pytest.raises(RefusalError, match="restarts them: default/web/main"):
        host.session().plan_revert()


def test_a_default_that_works_from_tables_of_another_version_stays(host):
    host.k3s().write(V2_TEMPLATE, snippet().replace(V2, V3))
    assert DEFAULT not in host.plan().files
    assert DEFAULT in host.runs("nvidia", nvidia=RUNTIME).plan().files


@pytest.mark.parametrize("text", [snippet(ELSEWHERE), BASE + nvidia_tables(binary=ELSEWHERE)])
def test_a_tree_without_binaries_keeps_the_one_that_its_template_names(tree, text):
    assert ELSEWHERE in tree.write(V2_TEMPLATE, text).finding(BROKEN).withheld
    assert V2_TEMPLATE not in tree.plan().files


def test_drop_ins_are_neither_lost_nor_woken_unsaid_as_a_template_goes(host):
    theirs = f"{K3S_FOLDER}/config.toml.d/mine.toml"
    frozen = FROZEN.replace("version = 2", f'version = 2\nimports = ["{K3S_FOLDER}/config.toml.d/*.toml"]')
    importing(host.k3s(), version=2).write(V2_TEMPLATE, frozen).write(theirs, "version = 2\n")
    assert f"imports {theirs}" in findings(host, fix=BROKEN)[0].withheld
    host.write(V2_TEMPLATE, snippet()).write(f"{DROP_INS}/idle.toml", "")
    assert f"passed over {DROP_INS}/idle.toml" in " ".join(host.plan().notices)


def test_a_default_that_k3s_could_not_find_keeps_the_snippet(host):
    off_the_path(host).k3s().write(V2_TEMPLATE, snippet(ELSEWHERE)).runs("nvidia", nvidia=ELSEWHERE)
    assert "k3s would not start" in host.finding(BROKEN).withheld


def test_a_snippet_with_a_registry_is_left_and_its_password_is_not_shown(host):
    text = snippet() + f'[{V2}.registry.configs."r".auth]\npassword = "hunter2"\n'
    host.k3s().write(V2_TEMPLATE, text).runs("nvidia", nvidia=RUNTIME)
    found = host.finding(BROKEN, fix=BROKEN)
    assert found.remedy.endswith("Its own settings are registry.configs.r.auth.password.") and not found.edits


def test_a_template_that_the_operator_writes_is_never_edited(host):
    binary = f"{OPERATOR}/nvidia-container-runtime"
    rke2(host.operator()).write(f"{RKE2_FOLDER}/config.toml.tmpl", snippet(binary)).runs(
        "nvidia", nvidia=binary
    )
    assert f"CONTAINERD_CONFIG in toolkit.env to {RKE2_FOLDER}/config.toml." in host.finding(BROKEN).remedy
    assert host.plan(default_runtime=False, fix=BROKEN).is_empty


def test_tables_that_k3s_emits_too_are_cut_and_nothing_else(host):
    host.k3s(OLD).write(V2_TEMPLATE, BASE + default_table() + "# kata\n" + KATA + nvidia_tables())
    plan = host.write_plan()
    assert host.read(V2_TEMPLATE) == BASE + "# kata\n" + KATA
    assert DEFAULT in plan.files and list(plan.restarts) == ["k3s.service"]
    assert not host.runs("nvidia", nvidia=RUNTIME).rules()


@pytest.mark.parametrize("guard", ['not (index .ExtraRuntimes "nvidia").BinaryName', "not $found"])
def test_a_guarded_table_is_no_duplicate_but_its_neighbour_is(host, guard):
    text = f"{BASE}{{{{ if {guard} }}}}\n{nvidia_tables(V3)}{{{{ end }}}}\n"
    assert not findings(host.k3s().write(V3_TEMPLATE, text))
    assert findings(host.write(V3_TEMPLATE, f"{text}[{V3}]\n"))


def test_an_undetected_handler_after_the_base_is_right(host):
    off_the_path(host).k3s().write(V3_TEMPLATE, BASE + nvidia_tables(V3, ELSEWHERE))
    assert not host.runs(nvidia=ELSEWHERE).rules()


def test_our_block_gets_its_guards_once_the_template_gets_the_base(host):
    host.k3s().write(V2_TEMPLATE, FROZEN.replace(HASHED, "/opt/cni")).write_plan()
    ours = host.read(V2_TEMPLATE).partition("# BEGIN")
    host.write(V2_TEMPLATE, BASE + "".join(ours[1:])).write_plan()
    assert "{{ if not (index" in host.read(V2_TEMPLATE) and not findings(host)


def test_a_frozen_copy_goes_only_on_request_and_only_if_it_holds_nothing_else(host):
    host.k3s().program(f"{HASHED}/cni").write(V2_TEMPLATE, FROZEN + nvidia_tables()).runs(nvidia=RUNTIME)
    assert [one.severity for one in findings(host)] == ["warning", "warning"] and host.plan().is_empty
    assert host.plan(fix=BROKEN).files[V2_TEMPLATE].after is None
    host.write(V2_TEMPLATE, FROZEN.replace("rancher/mirrored", "mine/a") + nvidia_tables())
    assert findings(host, fix=BROKEN)[0].remedy.endswith("Its own settings are sandbox_image.")


def test_a_hashed_folder_that_is_gone_gives_way_to_the_current_one(host):
    current = "/var/lib/rancher/k3s/data/current/bin"
    host.k3s().write(V2_TEMPLATE, FROZEN)
    assert f"{current} does not exist" in findings(host)[0].withheld
    host.program(f"{current}/cni").requests = 0
    host.write_plan()
    assert host.read(V2_TEMPLATE).startswith(FROZEN.replace(HASHED, current)) and host.requests == 1
    assert RUNTIME in host.read(V2_TEMPLATE)


def test_a_full_copy_gets_its_default_in_one_line_and_loses_it_again(host):
    host.k3s().write(V2_TEMPLATE, COPY).runs(nvidia=RUNTIME)
    assert (host.finding(BROKEN).severity, host.plan().is_empty) == ("advice", True)
    host.write_plan(default_runtime=True)
    wanted = COPY.replace("containerd]\n", 'containerd]\n  default_runtime_name = "nvidia"\n')
    assert host.read(V2_TEMPLATE) == wanted
    host.runs("nvidia", nvidia=RUNTIME).write_plan(default_runtime=False)
    assert host.read(V2_TEMPLATE) == wanted.replace('"nvidia"', '"runc"')


def test_a_users_handler_on_a_missing_binary_is_repointed(host):
    text = BASE + f"[{V3}.containerd.runtimes.nvidia]\noptions = {{ binaryName = '/gone/x' }} # mine"
    off_the_path(host).k3s().write(V3_TEMPLATE, text).write_plan()
    assert host.read(V3_TEMPLATE) == text.replace("'/gone/x'", f'"{ELSEWHERE}"')


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            COPY.replace("  SystemdCgroup = {{ $.SystemdCgroup }}\n", ""),
            "gives SystemdCgroup to runc, but not",
        ),
        (BASE + "enable_cdi = true\n", "sets enable_cdi straight after the base"),
        (BASE + KATA.replace(V2, V3), "renders config version 2, but has containerd.runtimes.kata"),
    ],
)
def test_a_setting_that_misses_its_aim_is_named(host, text, words):
    assert words in findings(host.k3s().write(V2_TEMPLATE, text))[0].evidence
    assert not findings(host.write(V2_TEMPLATE, "oom_score = 1\n" + BASE + KATA))


@pytest.mark.parametrize(
    ("version", "text", "hazard"),
    [
        ("1.33.1", BASE.encode() + b"# caf\xe9\n", "line 2 of"),
        ("1.33.1", BASE.encode() + b"{{/* caf\xe9 */}}\n", None),
        (OLD, BASE.encode() + b"# caf\xe9\n", None),
        (OLD, "\ufeff" + BASE, None),
        (OLD, COPY.replace("version = 2", "version = 3"), "containerd 1.x refuses"),
        ("1.27.4", BASE, "does not have"),
        (OLD, "version = 2\n" + KATA + nvidia_tables(), "runc, is not declared"),
    ],
)
def test_what_containerd_would_refuse_forbids_the_restart(host, version, text, hazard):
    host.k3s(version).write(V2_TEMPLATE, text)
    assert bool(host.plan().restarts) == (hazard is None)
    assert [hazard in one.evidence for one in findings(host) if one.severity == "error"] == [True] * bool(
        hazard
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (COPY.replace("\n", "\r"), ":1: a line ends in a carriage return alone"),
        (snippet().replace("version = 2", 'version = "2"'), ":1: version should be a number"),
        (COPY.replace("runc.options]", "runc.options"), ":6: not valid TOML: a bracket is never closed"),
        (COPY + "```\n", ":13: not valid TOML"),
    ],
)
def test_a_template_that_would_be_misread_is_refused_with_its_line(host, text, words):
    assert words in host.k3s().write(V2_TEMPLATE, text).finding("config-file-invalid").evidence


@pytest.mark.parametrize(("path", "start"), [(V3_TEMPLATE, BASE), (f"{DROP_INS}/mine.toml", "version = 3\n")])
def test_a_quoted_boolean_is_named_and_not_restarted_onto(host, path, start):
    text = f'{start}{KATA.replace(V2, V3)}privileged_without_host_devices = "true"\n'
    importing(host.k3s()).start_now().write(path, text)
    assert host.finding(BROKEN).evidence.endswith("kata.privileged_without_host_devices.")
    assert not host.plan(allow="disrupt").restarts
    assert host.write(path, text.replace('"true"', "true")).plan(allow="disrupt").restarts


def test_a_byte_order_mark_goes_before_containerd_2_meets_it(host):
    assert host.k3s().write(V2_TEMPLATE, "\ufeff" + BASE + KATA).write_plan().restarts
    assert host.read(V2_TEMPLATE) == BASE + KATA


def test_a_hidden_template_is_reported_by_what_only_it_holds(host):
    host.k3s().write(V3_TEMPLATE, BASE).write(V2_TEMPLATE, BASE + KATA + nvidia_tables())
    assert host.finding(IGNORED).evidence.endswith("without containerd.runtimes.kata.runtime_type.")
    assert IGNORED not in host.write(V3_TEMPLATE, BASE + KATA.replace(V2, V3)).rules()
    assert "does not parse" in host.write(V2_TEMPLATE, "{{").finding(IGNORED).evidence


def test_an_old_release_passes_over_the_v3_template(host):
    off_the_path(host).k3s(OLD).write(V3_TEMPLATE, BASE + nvidia_tables(V3, ELSEWHERE))
    assert "k3s 1.30.4 does not read" in host.finding(IGNORED).evidence
    assert list(host.write_plan().files) == [V2_TEMPLATE]
    assert host.finding(IGNORED).severity == "advice"


def test_drop_ins_come_before_a_template_and_can_give_any_default(host):
    importing(off_the_path(host).k3s())
    plan = host.write_plan(default_runtime=True)
    assert list(plan.files) == [f"{DROP_INS}/50-gpunode.toml", f"{DROP_INS}/51-gpunode-default.toml"]
    written = toml.parse(host.read(f"{DROP_INS}/50-gpunode.toml"))
    options = toml.lookup(written, (*runtimes_key(3), "nvidia", "options"))
    assert (written["version"], options) == (3, {"SystemdCgroup": True, "BinaryName": ELSEWHERE})
    assert host.requests == 1 and not host.runs("nvidia", nvidia=ELSEWHERE).rules(default_runtime=True)
    host.write_plan(default_runtime=False)
    assert [path.name for path in host.path(DROP_INS).iterdir()] == ["50-gpunode.toml"]


def test_the_drop_in_follows_the_template_that_the_next_start_reads(host):
    importing(off_the_path(host).k3s()).write(V2_TEMPLATE, BASE)
    assert list(host.plan().files) == [f"{K3S_FOLDER}/config.toml.d/50-gpunode.toml"]
    assert list(host.write(V2_TEMPLATE, COPY).plan().files) == [V2_TEMPLATE]


def test_a_rendered_file_that_is_invalid_does_not_stand_in_the_mends_way(host):
    importing(host.k3s().program(ELSEWHERE)).write(V3_TEMPLATE, BASE + nvidia_tables(V3, ELSEWHERE))
    host.write(f"{K3S_FOLDER}/config.toml", host.read(f"{K3S_FOLDER}/config.toml") + nvidia_tables(V3) * 2)
    host.write_plan()
    assert host.read(V3_TEMPLATE) == BASE and ELSEWHERE in host.read(f"{DROP_INS}/50-gpunode.toml")


def test_containerd_1_gets_no_drop_in_since_it_would_replace_everything(host):
    importing(off_the_path(host).k3s(OLD), version=2)
    assert list(host.plan().files) == [V2_TEMPLATE]
    host.write(f"{K3S_FOLDER}/config.toml.d/mine.toml", f"version = 2\n[{V2}]\nenable_cdi = true\n")
    assert "replaces all other CRI settings" in host.finding("runtime-not-registered").withheld
    assert "in place of the rendered ones" in host.finding(BROKEN).evidence


@pytest.mark.parametrize(("name", "is_edited"), [("10-mine.toml", True), ("99-nvidia.toml", False)])
def test_only_the_operators_drop_in_is_left_as_it_is(host, name, is_edited):
    importing(host.k3s()).write(f"{DROP_INS}/{name}", "version = 3\n" + nvidia_tables(V3, "/gone/x"))
    assert list(host.plan().files) == [f"{DROP_INS}/{name}"] * is_edited


OTHERS = [
    KATA,
    "# café\n",
    "\n",
    "{{/* a\nb */}}\n",
    '[a]\nb = [\n  "[c]",\n]\n',
    "[d]\ne = {{ .Program }}\n",
]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.permutations([*OTHERS, nvidia_tables()]), st.sampled_from(["\n", "\r\n"]))
def test_a_cut_takes_its_tables_alone_and_twice_is_once(pieces, newline):
    template = Template.parse((BASE + "".join(pieces)).replace("\n", newline), 2)
    twice = template.declared_twice(["nvidia"], has_default=False)
    after = rework.without_tables(twice, template)
    assert after == template.text.replace(nvidia_tables().replace("\n", newline), "")
    assert rework.without_tables(twice, Template.parse(after, 2)) == after
