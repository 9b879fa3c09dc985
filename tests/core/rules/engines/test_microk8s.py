import re
import time

import pytest

from gpunode.errors import BadFileError, RefusalError
from gpunode.formats import toml
from gpunode.model.engine import runtimes_key
from gpunode.model.microk8s_template import SetInTemplate, render
from gpunode.onhost.redact.masking import mask
from tests.support.hosts import OPERATOR, RUNTIME, V2, Tree
from tests.support.software.distributions import (
    GENERATED,
    HABITS,
    SNAP_DATA,
    SNAP_UNIT,
    STOCK,
    TEMPLATE,
    handler,
    hows,
    microk8s,
    refresh,
    repoint,
)

MISSING = "runtime-not-registered"
ARGS = f"{SNAP_DATA}/args"
BARE_KEY = STOCK.replace("runtimes.runc]", "runtimes.${RUNTIME}]")


def placeholders(text):
    return re.findall(rb"\$\{\w+\}", text)


@pytest.mark.parametrize("version", ["1.6.28", "1.7.29", "2.1.6"])
def test_the_handler_is_added_to_the_template_alone(host, version):
    plan = microk8s(host, version=version).plan()
    assert (list(plan.files), hows(plan)) == ([TEMPLATE], {f"{SNAP_UNIT}.service": "restart"})
    assert [engine.name for engine in plan.host.installed] == ["microk8s"]
    assert host.after(plan, TEMPLATE).startswith(STOCK) and plan.files[TEMPLATE].validator
    assert not plan.disruptions and not plan.notices
    host.write_plan()
    assert host.runs(nvidia=RUNTIME).plan().is_empty


def test_the_default_goes_back_to_its_placeholder(tree):
    microk8s(tree.program(RUNTIME)).apply()
    plain = tree.read(TEMPLATE)
    tree.apply(default_runtime=True)
    assert tree.read(TEMPLATE) == plain.replace('"${RUNTIME}"', '"nvidia"')
    tree.apply(default_runtime=False)
    assert tree.read(TEMPLATE) == plain


@pytest.mark.parametrize("template", [STOCK, BARE_KEY], ids=["stock", "bare key"])
@pytest.mark.parametrize("habit", HABITS)
def test_placeholders_and_habits_survive(tree, habit, template):
    text = HABITS[habit](template)
    before = microk8s(tree, text).contents()
    tree.apply()
    after = tree.read_bytes(TEMPLATE)
    assert after.startswith(text) and placeholders(after) == placeholders(text)
    assert tree.plan().host.engines[0].handlers["nvidia"] == RUNTIME and tree.plan().is_empty
    tree.revert()
    assert tree.contents() == before


def test_a_placeholder_on_the_edited_line_survives(host):
    line = 'nvidia = {runtime_type = "${RUNTIME_TYPE}", options = {BinaryName = "/gone"}} # ${SNAP}\n'
    text = f"{BARE_KEY}[{V2}.containerd.runtimes]\n{line}"
    change = microk8s(host, text).plan().files[TEMPLATE]
    assert (change.after, change.validator) == (mask(TEMPLATE, text.replace("/gone", RUNTIME))[0], ())


def test_an_edit_of_a_table_that_a_placeholder_names_is_refused():
    with pytest.raises(BadFileError, match="disturbing a placeholder"):
        SetInTemplate(TEMPLATE, {(*runtimes_key(2), "runc", "runtime_type"): "x"}).apply(BARE_KEY)


def test_secrets_stay_on_the_host_and_in_the_file(tree):
    text = f'{BARE_KEY}[{V2}.registry.configs."r.example".auth]\npassword = "hunter2-${{SNAP}}"\n'
    assert "hunter2" not in microk8s(tree, text).plan().host.snapshot.model_dump_json()
    tree.apply()
    assert tree.read(TEMPLATE).startswith(text) and RUNTIME in tree.read(TEMPLATE)


def test_an_empty_template_gets_runc_too(tree):
    microk8s(tree, "").apply()
    assert list(toml.table_at(toml.parse(tree.read(TEMPLATE)), runtimes_key(2))) == ["runc", "nvidia"]


def test_a_template_that_renders_to_no_toml_is_named_with_its_line(host):
    microk8s(host, "version = 2\nroot = ${SNAP_COMMON}\n")
    assert f"{TEMPLATE}:2" in host.finding("config-file-invalid").evidence
    host.path(TEMPLATE).unlink()
    assert "default-args" in host.finding("config-file-invalid").evidence


@pytest.mark.parametrize("directory", ["${SNAP_DATA}", "/var/snap/microk8s/100"])
def test_an_import_of_the_generated_file_is_not_followed(host, directory):
    microk8s(host, f'imports = ["{directory}/args/containerd.toml"]\n{STOCK}').write(GENERATED, render(STOCK))
    assert list(host.plan().files) == [TEMPLATE]


def test_another_revisions_generated_file_is_not_edited(host):
    old = GENERATED.replace("current", "99")
    microk8s(host.write(old, render(STOCK)), f'imports = ["{old}"]\n{STOCK}')
    assert "another revision" in host.finding(MISSING).blocked_reason


@pytest.mark.parametrize("version", ["1.7.29", "2.1.6"])
def test_the_operators_drop_in_is_never_edited(host, version):
    gone = handler(2, "/usr/local/toolkit/nvidia-container-runtime")
    host.operator().write("/etc/containerd/conf.d/99-nvidia.toml", f"version = 2\n{gone}")
    microk8s(host, f'imports = ["/etc/containerd/conf.d/*.toml"]\n{STOCK}', version)
    assert not host.plan(default_runtime=True).files
    assert "GPU Operator writes" in host.finding("runtime-binary-missing").blocked_reason


def test_its_own_handler_matters_only_as_a_default_that_finds_no_toolkit(host):
    rule, binary = "microk8s-handler-broken", f"{OPERATOR}/nvidia-container-runtime"
    as_default = STOCK.replace('"${RUNTIME}"', '"nvidia-container-runtime"')
    assert not {rule, "nvidia-not-default-runtime"} & microk8s(host, as_default).rules(default_runtime=True)
    after = host.after(host.operator().plan(only=rule), TEMPLATE)
    assert after == as_default.replace('BinaryName = "nvidia-container-runtime"', f'BinaryName = "{binary}"')
    assert rule not in host.write(TEMPLATE, STOCK).rules()


@pytest.mark.parametrize("mount", ["/snap", "/var/lib/snapd/snap"])
@pytest.mark.parametrize("confinement", ["strict", "classic"])
def test_strict_confinement_is_explained(host, mount, confinement):
    host.write(f"{mount}/microk8s/current/meta/snap.yaml", f"name: microk8s\nconfinement: {confinement}\n")
    is_strict = "microk8s-strictly-confined" in microk8s(host).rules()
    assert is_strict == (confinement == "strict") == (not host.plan().files)


def test_the_role_comes_from_its_locks_and_members(host):
    def role():
        state = host.plan().host
        return state.is_control_plane, state.may_have_peers

    microk8s(host)
    assert role() == (True, False)
    members = f"{SNAP_DATA}/var/kubernetes/backend/cluster.yaml"
    host.write(members, host.read(members) * 3)
    assert role() == (True, True)
    host.write(f"{SNAP_DATA}/var/lock/clustered.lock", "")
    assert role() == (False, False)


def test_a_kubelet_on_another_socket_hands_its_pods_on(host):
    microk8s(host).write(f"{ARGS}/kubelet", "--container-runtime-endpoint unix:///run/other.sock\n")
    assert not host.plan().host.engines
    host.write(f"{ARGS}/containerd", '# --address /old.sock\n--address="/run/other.sock"\n')
    assert [engine.socket for engine in host.plan().host.engines] == ["/run/other.sock"]


def test_a_file_of_the_users_own_is_edited_once_containerd_runs_on_it(host):
    microk8s(host.write("/etc/own.toml", "version = 2\n"))
    host.write(f"{ARGS}/containerd", "--config /etc/own.toml\n").start_now()
    assert "but would start with /etc/own.toml" in host.finding(MISSING).blocked_reason
    host.state["processes"][0]["flags"]["config"] = "/etc/own.toml"
    assert list(host.plan().files) == ["/etc/own.toml"]


def test_no_restart_in_the_middle_of_a_refresh(host):
    refresh(microk8s(host), "101")
    assert "would start with /var/snap/microk8s/101" in host.finding(MISSING, allow="disrupt").blocked_reason


def test_the_hooks_chmod_leaves_nothing_waiting(host):
    made = render(STOCK).replace("current", "100").replace("runc.v2", "runc.v1")
    microk8s(host).write(GENERATED, made).program("/usr/bin/snap")
    for path in host.path(ARGS).iterdir():
        path.chmod(0o660)
    assert host.finding(MISSING).edits
    host.write(TEMPLATE, STOCK.replace("pause:1", "pause:2"))
    assert TEMPLATE in host.finding(MISSING).blocked_reason


def test_the_hooks_chmod_does_not_hold_up_a_revert(host):
    Tree(microk8s(host).root).apply()
    time.sleep(0.02)  # File times are coarser than the journal's.
    refresh(host, "101")
    host.state["processes"][0]["flags"]["config"] = GENERATED.replace("current", "101")
    host.write(GENERATED, render(host.read(TEMPLATE))).runs(nvidia=RUNTIME).start_now()
    host.path(TEMPLATE).chmod(0o660)
    plan = host.session().plan_revert()
    assert (host.after(plan, TEMPLATE), len(plan.restarts), plan.disruptions) == (STOCK, 1, [])


def test_an_edit_of_its_variables_waits(host):
    microk8s(host).write(f"{ARGS}/containerd-env", "HTTPS_PROXY=http://me:hunter2@proxy\n")
    assert "containerd-env" in host.finding(MISSING).blocked_reason
    assert "hunter2" not in host.plan().host.snapshot.model_dump_json()


def test_a_restart_that_stops_pods_needs_permission(host):
    microk8s(host).pod("web", socket="/var/snap/microk8s/common/run/containerd.sock")
    host.unit_state["kill_mode"] = "control-group"
    assert "default/web/main" in host.finding(MISSING).blocked_reason


def test_a_refresh_takes_the_change_and_its_revert_along(tree):
    microk8s(tree).apply()
    refresh(tree, "101")
    assert tree.plan().is_empty
    tree.apply(default_runtime=True)
    refresh(tree, "102")
    tree.revert(revert="all")
    assert tree.read(TEMPLATE) == STOCK


def test_a_revert_after_a_refresh_loses_no_later_edit(tree):
    microk8s(tree).apply()
    refresh(tree, "101")
    tree.write(TEMPLATE, tree.read(TEMPLATE) + "# mine\n")
    with pytest.raises(RefusalError, match="changed by someone else"):
        tree.revert()


def test_a_snap_that_went_back_to_an_older_revision_is_fixed_again(tree):
    refresh(microk8s(tree), "101")
    tree.apply()
    repoint(tree, "100")
    assert MISSING in tree.rules()
    tree.apply()
    tree.revert(revert="all")
    assert tree.read(TEMPLATE) == STOCK


def test_the_template_alone_makes_a_tree_microk8s(tree):
    assert not tree.plan().host.installed
    assert list(tree.write(TEMPLATE, "version = 2\n").plan(only=MISSING).files) == [TEMPLATE]
