"""A snippet that was pasted in as the whole template, and how it gives way to the base."""

import time

import pytest

from gpunode.errors import RefusalError
from gpunode.model.engines.k3s.installs import SOCKET
from tests.support.hosts import K3S_DIRECTORY, OPERATOR, RUNTIME, V2, V3, Tree
from tests.support.software.k3s_templates import (
    BROKEN,
    CONFIG,
    COPY,
    DEFAULT,
    DROP_INS,
    ELSEWHERE,
    KATA,
    OLD,
    V2_TEMPLATE,
    V3_TEMPLATE,
    findings,
    importing,
    off_the_path,
)
from tests.support.software.rancher import (
    BASE,
    FROZEN,
    RKE2_DIRECTORY,
    default_table,
    nvidia_tables,
    snippet,
)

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


def test_a_snippet_is_reset_on_rke2_and_comes_back(tree):
    original = tree.write(f"{RKE2_DIRECTORY}/config.toml.tmpl", snippet(), 0o600).contents()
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
def test_the_reset_and_the_default_setting_agree_in_one_run(host, wanted):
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
    host.k3s().runs("nvidia", nvidia=RUNTIME).write(f"{K3S_DIRECTORY}/config.toml", snippet()).start_now()
    assert list(host.write(V2_TEMPLATE, snippet()).plan(only=BROKEN).restarts) == ["k3s.service"]


def test_a_detected_handler_on_another_cgroup_driver_does_not_become_the_default(host):
    host.k3s(OLD).write(V2_TEMPLATE, COPY.replace("  SystemdCgroup = {{ $.SystemdCgroup }}\n", ""))
    assert (
        "another cgroup driver"
        in host.finding("nvidia-not-default-runtime", default_runtime=True).blocked_reason
    )
    assert host.write(V2_TEMPLATE, COPY).finding("nvidia-not-default-runtime", default_runtime=True).edits


def test_a_skipped_reset_is_not_brought_along_by_other_fixes(host):
    host.k3s().write(V3_TEMPLATE, BASE + nvidia_tables(V3))
    assert host.plan(skip=BROKEN, default_runtime=True).is_empty


def test_an_option_that_the_reset_wakes_is_announced(host):
    host.k3s().write(V2_TEMPLATE, "").write(CONFIG, "default-runtime: nvidia\n")
    assert any("Without the template, nvidia is the default" in notice for notice in host.plan().notices)


@pytest.mark.parametrize(
    ("text", "config", "reason"),
    [
        (snippet(ELSEWHERE), "", f"at {ELSEWHERE}, but k3s would point it at {RUNTIME}"),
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
def test_a_reset_that_would_lose_something_is_explained(host, text, config, reason):
    host.k3s().program(ELSEWHERE).write(V2_TEMPLATE, text).write(CONFIG, config).runs(nvidia=RUNTIME)
    assert reason in host.finding(BROKEN).blocked_reason
    assert host.plan().is_empty


def test_a_choice_of_cgroupfs_is_a_setting_of_the_users(host):
    host.k3s().write(V2_TEMPLATE, snippet() + "SystemdCgroup = false\n").runs("nvidia", nvidia=RUNTIME)
    assert host.finding(BROKEN).remedy.endswith("nvidia.options.SystemdCgroup.")
    assert host.report().status == "errors"
    assert host.plan(fix=BROKEN).is_empty
    host.k3s(command="server --kubelet-arg=cgroup-driver=cgroupfs")
    assert "no pod would start" in host.write(V2_TEMPLATE, snippet()).finding(BROKEN).blocked_reason


def test_pods_that_started_on_a_snippet_need_permission_to_leave_it(host):
    host.k3s().pod("old", socket=SOCKET, started=time.time() - 60).runs("nvidia", nvidia=RUNTIME)
    host.write(V2_TEMPLATE, snippet()).write(f"{K3S_DIRECTORY}/config.toml", snippet()).start_now()
    assert V2_TEMPLATE in host.plan().files
    host.pod("new", socket=SOCKET, started=time.time())
    assert "restarts them: default/new/main." in host.finding(BROKEN).blocked_reason and host.plan().is_empty
    assert V2_TEMPLATE in host.plan(allow="disrupt", drain=False).files


def test_a_revert_to_a_snippet_needs_permission_under_pods(host):
    Tree(host.k3s().write(V2_TEMPLATE, snippet()).root).apply()
    importing(host).runs("nvidia", nvidia=RUNTIME).pod("web", socket=SOCKET, started=time.time()).start_now()
    with pytest.raises(RefusalError, match="restarts them: default/web/main"):
        host.session().plan_revert()


def test_a_default_that_works_from_tables_of_another_version_stays(host):
    host.k3s().write(V2_TEMPLATE, snippet().replace(V2, V3))
    assert DEFAULT not in host.plan().files
    assert DEFAULT in host.runs("nvidia", nvidia=RUNTIME).plan().files


def test_a_tree_without_binaries_keeps_the_one_that_its_template_names(tree):
    assert ELSEWHERE in tree.write(V2_TEMPLATE, snippet(ELSEWHERE)).finding(BROKEN).blocked_reason
    assert V2_TEMPLATE not in tree.plan().files


def test_drop_ins_are_neither_lost_nor_woken_unsaid_as_a_template_goes(host):
    theirs = f"{K3S_DIRECTORY}/config.toml.d/mine.toml"
    frozen = FROZEN.replace("version = 2", f'version = 2\nimports = ["{K3S_DIRECTORY}/config.toml.d/*.toml"]')
    importing(host.k3s(), version=2).write(V2_TEMPLATE, frozen).write(theirs, "version = 2\n")
    assert f"imports {theirs}" in findings(host, fix=BROKEN)[0].blocked_reason
    host.write(V2_TEMPLATE, snippet()).write(f"{DROP_INS}/idle.toml", "")
    assert f"ignored {DROP_INS}/idle.toml" in " ".join(host.plan().notices)


def test_a_default_that_k3s_could_not_find_keeps_the_snippet(host):
    off_the_path(host).k3s().write(V2_TEMPLATE, snippet(ELSEWHERE)).runs("nvidia", nvidia=ELSEWHERE)
    assert "k3s would not start" in host.finding(BROKEN).blocked_reason


def test_a_snippet_with_a_registry_is_left_and_its_password_is_not_shown(host):
    text = snippet() + f'[{V2}.registry.configs."r".auth]\npassword = "hunter2"\n'
    host.k3s().write(V2_TEMPLATE, text).runs("nvidia", nvidia=RUNTIME)
    found = host.finding(BROKEN, fix=BROKEN)
    assert (
        found.remedy.endswith("The settings to keep are registry.configs.r.auth.password.")
        and not found.edits
    )
