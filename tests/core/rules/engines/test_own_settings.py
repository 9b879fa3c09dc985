"""gpu_containerd_config, and its rule containerd-config-differs."""

import json
import stat

import pytest

from gpunode.errors import RefusalError, SettingsError
from gpunode.fleet.session import settings_from
from gpunode.formats import toml
from gpunode.model.snapshot.export import shareable
from gpunode.report import build
from tests.support.docs import run_example
from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, RUNTIME, V2, V3, Tree
from tests.support.own_settings import CRI, ECR, ENDPOINT, EVERYWHERE, KATA, MIRROR, PASSWORD, cri, login
from tests.support.software import distributions
from tests.support.software.distributions import HABITS, handler
from tests.support.software.rancher import BASE

RULE = "containerd-config-differs"
HEALTHY = f"""# Ours.
version = 2

[{V2}]
  sandbox_image = 'old/pause:1'  # mirrored
[{V2}.registry.mirrors."docker.io"]
  endpoint = [
    "https://old.example.com/a",  # the first
  ]
{handler(2, "runc", "runc")}{handler(2, RUNTIME)}"""
TEMPLATE, REGISTRIES = f"{K3S_DIRECTORY}/config-v3.toml.tmpl", "/etc/rancher/k3s/registries.yaml"
PAUSE = cri(sandbox_image="new/pause:2")


def found(host, config, **settings):
    return [one for one in host.plan(containerd_config=config, **settings).findings if one.rule == RULE]


def reasons(host, config, **settings):
    return " ".join(one.blocked_reason or "" for one in found(host, config, **settings))


@pytest.fixture
def running(host):
    return host.containerd(HEALTHY).runs(nvidia=RUNTIME).start_now()


@pytest.fixture
def k3s(host):
    return host.k3s().runs(nvidia=RUNTIME).start_now()


@pytest.mark.parametrize("habit", [None, "crlf", "bom", "tabs and single quotes"])
def test_settings_come_and_go_and_leave_the_file_as_it_was(tree, habit):
    tree.write(CONTAINERD_CONFIG, HABITS[habit](HEALTHY) if habit else HEALTHY)
    tree.apply()
    before = tree.read_bytes(CONTAINERD_CONFIG)
    config = {**EVERYWHERE, f"{V2}.sandbox_image": "new/pause:2"}
    assert tree.apply(containerd_config=config).applied
    table = toml.parse(tree.read(CONTAINERD_CONFIG))["plugins"][CRI]
    assert (table["registry"], table["sandbox_image"]) == ({**MIRROR, **login()}, "new/pause:2")
    assert tree.plan(containerd_config=config).is_empty
    removal = tree.finding(RULE)
    assert removal.severity == "warning" and "An earlier run set" in removal.evidence
    assert tree.apply().applied
    assert tree.read_bytes(CONTAINERD_CONFIG) == before


def test_a_secret_closes_the_file_to_others_until_it_is_reverted(tree):
    before = tree.program(RUNTIME).write(CONTAINERD_CONFIG, HEALTHY).contents()
    tree.apply(containerd_config=EVERYWHERE)
    assert stat.S_IMODE(tree.path(CONTAINERD_CONFIG).stat().st_mode) == 0o640
    tree.revert()
    assert tree.contents() == before


def test_a_plan_shows_the_endpoint_hides_the_login_and_notices_a_new_password(running):
    plan = running.write_plan(containerd_config=EVERYWHERE)
    running.start_now()
    report = build.planned("host", plan).model_dump_json()
    assert ENDPOINT in report and ECR in report and list(plan.restarts) == ["containerd.service"]
    again = running.plan(containerd_config=EVERYWHERE)
    shown = (
        report + json.dumps(shareable(again.host.snapshot)) + repr(again.host.settings) + repr(plan.findings)
    )
    assert again.is_empty and "hunter2" not in shown and "robot" not in shown
    changed = {**EVERYWHERE, **cri(registry={**MIRROR, **login("another-one")}, containerd=KATA)}
    (finding,) = found(running, changed)
    assert finding.evidence.endswith("auth.password, but the files of containerd do not match.")
    assert "another-one" not in running.report(containerd_config=changed).model_dump_json()


def test_a_users_own_equal_value_is_not_taken_over(running):
    config = cri(
        sandbox_image="old/pause:1",
        registry={"mirrors": {"docker.io": {"endpoint": ["https://old.example.com/a"]}}},
    )
    assert running.plan(containerd_config=config).is_empty


def test_the_file_is_made_beside_the_nvidia_runtime_which_outlasts_the_settings(host):
    host.containerd(None).write_plan(containerd_config=cri(containerd=KATA))
    host.write_plan()
    runtimes = toml.parse(host.read(CONTAINERD_CONFIG))["plugins"][CRI]["containerd"]["runtimes"]
    assert list(runtimes) == ["runc", "nvidia"]


@pytest.mark.parametrize("config", [cri(containerd={"snapshotter": "native"}), {"root": "/srv/containerd"}])
def test_what_strands_containers_needs_permission_both_ways(running, config):
    running.pod("job")
    assert "default/job/main" in reasons(running, config) and "gpu_allow=disrupt" in reasons(running, config)
    running.write_plan(containerd_config=config, allow="disrupt")
    assert "gpu_allow=disrupt" in reasons(running.start_now(), {})


def test_the_default_snapshotter_needs_no_permission(running):
    assert found(running.pod("job"), cri(containerd={"snapshotter": "overlayfs"}))[0].edits


@pytest.mark.parametrize(
    ("more", "config", "words"),
    [
        (f'[{V2}.registry]\nconfig_path = "/etc/certs.d"\n', cri(registry=MIRROR), "docker.io/hosts.toml"),
        ("", cri(registry={"config_path": "/etc/certs.d"}), "both config_path and registry.mirrors"),
        ("", {"plugins": {"io.containerd.cri.v1.images": {"use_local_image_pull": True}}}, "came with 2.1"),
        ("", cri(containerd={"runtimes": {"kata": {"pod_annotations": []}}}), "Add its runtime_type"),
        ("", cri(containerd={"default_runtime_name": "crun"}), "no crun runtime"),
        (
            f"[{V2}.cni]\n[plugins.'io.containerd.gc.v1.scheduler']\n",
            cri(cni={"bin_dirs": ["/a", "/b"]}),
            "one",
        ),
        ("[proxy_plugins]\na = {type = 'snapshot'}\n", {"proxy_plugins.a.address": "/a"}, "inline table"),
    ],
)
def test_what_cannot_take_effect_is_refused(running, more, config, words):
    assert words in reasons(running.write(CONTAINERD_CONFIG, HEALTHY + more).start_now(), config)


def test_the_operators_drop_in_is_never_edited(running):
    path = "/etc/containerd/conf.d/99-nvidia.toml"
    running.write(path, HEALTHY).write(CONTAINERD_CONFIG, f'version = 2\nimports = ["{path}"]\n').start_now()
    assert "The GPU Operator writes" in reasons(running, PAUSE)


def test_a_value_that_was_written_after_the_start_needs_its_restart(running):
    running.write(CONTAINERD_CONFIG, HEALTHY.replace("old/pause:1", "new/pause:2"))
    running.state["rehearsals"] = {"containerd.service": {"settings": ["sandbox_image"]}}
    assert list(running.plan(containerd_config=PAUSE, allow="disrupt").restarts) == ["containerd.service"]
    running.state["rehearsals"] = {"containerd.service": {"settled": [CONTAINERD_CONFIG]}}
    assert not found(running, PAUSE)


def test_a_host_without_containerd_says_so(host):
    (finding,) = found(host, PAUSE)
    assert finding.severity == "advice" and not found(host, {})


@pytest.mark.parametrize(
    "template", [None, BASE + f'\n[{V3}.containerd.runtimes.batch]\nruntime_type = "a"\n']
)
def test_k3s_gets_a_template_and_registries_yaml_and_loses_them_again(k3s, template):
    before = (k3s.write(TEMPLATE, template) if template else k3s).start_now().files()
    k3s.write_plan(containerd_config=EVERYWHERE)
    text = k3s.read(TEMPLATE)
    assert text.index("oom_score") < text.index(BASE) < text.index("kata") and text.count("{{") == 1
    assert ENDPOINT in k3s.read(REGISTRIES)
    assert k3s.start_now().plan(containerd_config=EVERYWHERE).is_empty
    k3s.write_plan()
    assert k3s.files() == before


@pytest.mark.parametrize("containerd", ["2.1.4", "2.3.1"])
def test_the_old_table_that_version_3_keeps_for_its_server_gets_no_image_setting(k3s, containerd):
    k3s.write(f"{K3S_DIRECTORY}/config.toml", f'version = 3\n[{V2}]\nstream_server_port = "10010"\n')
    distributions.add_process(k3s, "containerd", 8, "/data/containerd", "k3s.service")
    k3s.state["versions"]["/data/containerd"] = f"containerd x v{containerd} abc"
    k3s.start_now().write_plan(containerd_config=cri(registry=login()))
    assert '"io.containerd.cri.v1.images".registry.configs' in k3s.read(TEMPLATE)


def test_a_password_that_a_private_file_has_too_can_be_set(tree):
    tree.write(CONTAINERD_CONFIG, HEALTHY).write(
        "/etc/containerd/conf.d/a.toml", 'a = "s3cret-word"\n', 0o600
    )
    assert tree.apply(containerd_config=cri(registry=login("s3cret-word"))).applied


def test_another_fix_does_not_undo_a_setting(running):
    text = HEALTHY.replace('= "runc"', '= "runc"\nSystemdCgroup = true') + "SystemdCgroup = false\n"
    config = cri(containerd={"runtimes": {"nvidia": {"options": {"SystemdCgroup": False}}}})
    finding = running.write(CONTAINERD_CONFIG, text).finding(
        "cgroup-driver-mismatch", containerd_config=config
    )
    assert "gpu_containerd_config sets" in finding.blocked_reason


def test_the_manuals_example_is_valid():
    assert len(settings_from(run_example("docs/own-settings.md")).containerd_config) == 3


def test_k3s_names_its_own_option_for_what_the_base_declares(k3s):
    assert "Set `pause-image` in /etc/rancher/k3s/config.yaml" in reasons(k3s, PAUSE)


def test_a_users_registries_yaml_is_not_edited(k3s):
    k3s.write(REGISTRIES, f"mirrors:\n  docker.io:\n    endpoint:\n      - {ENDPOINT}\n").start_now()
    assert not found(k3s, cri(registry=MIRROR))
    assert "which gpunode did not write" in reasons(
        k3s, cri(registry={"mirrors": {"quay.io": {"endpoint": [ENDPOINT]}}})
    )


def test_a_k3s_that_imports_drop_ins_takes_any_key_there(k3s):
    directory = f"{K3S_DIRECTORY}/config-v3.toml.d"
    k3s.write(f"{K3S_DIRECTORY}/config.toml", f'version = 3\nimports = ["{directory}/*.toml"]\n').start_now()
    (path,) = k3s.write_plan(containerd_config=PAUSE).files
    assert path.startswith(directory) and 'sandbox = "new/pause:2"' in k3s.read(path)
    assert not k3s.start_now().write_plan().files[path].after


def test_microk8s_keeps_its_placeholders_and_gets_no_new_one(host):
    distributions.microk8s(host).write_plan()
    before = host.start_now().read(distributions.TEMPLATE)
    config = cri(registry=login(), containerd={"snapshotter": "native"})
    host.write_plan(containerd_config=config, allow="disrupt", drain=False)
    assert host.read(distributions.TEMPLATE).count("${") == before.count("${")
    host.start_now().write_plan(allow="disrupt", drain=False)
    assert host.read(distributions.TEMPLATE) == before


def test_after_an_upgrade_of_k0s_a_setting_moves_to_its_new_table(host):
    distributions.k0s(host, distributions.OLD).write_plan(containerd_config=PAUSE)
    converted = host.read(distributions.OURS).replace(V2, V3).replace("version = 2", "version = 3")
    host.state["processes"].clear()
    distributions.k0s(host.write(distributions.OURS, converted)).write_plan(containerd_config=PAUSE)
    text = host.read(distributions.OURS)
    assert 'sandbox = "new/pause:2"' in text and "sandbox_image" not in text


def test_a_revert_of_a_snapshotter_needs_permission(running):

    Tree(running.root).apply(containerd_config=cri(containerd={"snapshotter": "native"}))
    with pytest.raises(RefusalError, match="loses track of its containers"):
        running.pod("job").session().plan_revert()


def nested(depth):
    table = {"a": 1}
    for _ in range(depth):
        table = {"a": table}
    return table


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (f'password = "{PASSWORD}"', "not TOML text"),
        ([PASSWORD], "should be a mapping"),
        ({"root": None}, "root has no value"),
        ({"oom_score": PASSWORD}, "should be a whole number"),
        ({"debug": PASSWORD}, "is a table"),
        ({"debug": {}}, "sets nothing"),
        ({1: 2}, "should be text"),
        (cri(sandbox_imag=PASSWORD), "did you mean sandbox_image"),
        (cri(containerd={"runtimes": {"a": {"options": {"systemdcgroup": True}}}}), "mean SystemdCgroup"),
        (cri(registry=login(12345)), "password should be text"),
        (cri(registry={"auths": {"https://a:hunter2@b": {"auth": "c"}}}), "such as a space or an @"),
        (cri(registry={**MIRROR, "config_path": "/a"}), "both registry.mirrors and"),
        ({**PAUSE, 'plugins."io.containerd.cri.v1.images".pinned_images.sandbox': "b"}, "given twice"),
        ({"version": 3}, "follows each host's config version"),
        ({"imports": []}, "does not change them"),
        (cri(containerd={"default_runtime_name": "nvidia"}), "gpu_default_runtime=true"),
        (cri(containerd={"runtimes": {"nvidia": {"options": {"BinaryName": "/a"}}}}), "each host's toolkit"),
        (nested(5000), "nested more deeply"),
        ({"root": "a" * 10**6}, "gpunode's limit"),
        ({"timeouts": {f"t{number}": "1s" for number in range(10**4)}}, "gpunode's limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_without_its_value(config, words):
    with pytest.raises(SettingsError, match=words) as error:
        settings_from({"gpu_containerd_config": config})
    assert "hunter2" not in str(error.value)


def test_validated_settings_validate_to_themselves():
    once = settings_from(
        {"gpu_containerd_config": {**EVERYWHERE, f"{V2}.cni.bin_dir": "/a"}}
    ).containerd_config
    assert settings_from({"gpu_containerd_config": once}).containerd_config == once
