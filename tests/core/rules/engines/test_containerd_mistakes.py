"""Files that containerd refuses, or reads otherwise than they were meant."""

import pytest

from gpunode.formats import toml
from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, OPERATOR, RUNTIME, V2
from tests.support.software.distributions import k0s

RUNTIMES = f"{V2}.containerd.runtimes"
SHIM = 'runtime_type = "io.containerd.runc.v2"\n'
RUNC = f"[{RUNTIMES}.runc]\n{SHIM}[{RUNTIMES}.runc.options]\n"
NVIDIA = f'[{RUNTIMES}.nvidia]\n{SHIM}[{RUNTIMES}.nvidia.options]\nBinaryName = "{RUNTIME}"\n'
GOOD = f"version = 2\n{RUNC}{NVIDIA}"
DEFAULT = f'[{V2}.containerd]\ndefault_runtime_name = "nvidia"\n'
IMPORTS = 'imports = ["/etc/containerd/conf.d/*.toml"]\n'
DROP_IN = "/etc/containerd/conf.d/99-nvidia.toml"
MISENCODED, MISPLACED = "containerd-config-misencoded", "containerd-config-key-misplaced"
IDLE, CRI_OFF = "dropin-not-effective", "cri-plugin-disabled"


def running(host, text, version="1.7.24"):
    host.containerd(None, version).runs(nvidia=RUNTIME)
    return host.write(CONTAINERD_CONFIG, text.encode("utf-8", "surrogateescape"))


@pytest.mark.parametrize(
    ("start", "fixed"),
    [
        ("\ufeff", ""),
        ("# caf\udce9 é\n", "# caf\\xe9 é\n"),
        ("\ufeff# \udccf\udcf0 12\udc8634\r\n", "# \\xcf\\xf0 12\\x8634\r\n"),
    ],
)
@pytest.mark.parametrize("is_down", [False, True])
def test_a_file_that_2x_refuses_is_saved_as_utf_8(host, start, fixed, is_down):
    running(host, start + GOOD, "2.1.9")
    if is_down:
        host.live, host.unit_state["active"] = {"error": "Connection refused"}, "failed"
    assert host.finding(MISENCODED).severity == "error"
    assert ("\\xNN" in host.finding(MISENCODED).remedy) == bool(fixed)
    assert bool(host.write_plan().restarts) == is_down
    assert host.read(CONTAINERD_CONFIG) == fixed + GOOD


def test_1x_reads_such_a_file_so_it_stays_unless_asked(host):
    assert running(host, "\ufeff" + GOOD).plan().is_empty
    assert host.finding(MISENCODED).severity == "advice"
    host.write_plan(fix=MISENCODED)
    assert (host.read(CONTAINERD_CONFIG), host.rules()) == (GOOD, set())


def test_a_value_is_never_recoded(host):
    finding = running(host, 'root = "/caf\udce9"\n' + GOOD, "2.1.9").finding(MISENCODED)
    assert (finding.edits, "value in line 1" in finding.remedy) == ((), True)


@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_quoted_option_is_unquoted_and_restarts_only_a_daemon_that_has_it(host, is_loaded):
    text = GOOD + 'SystemdCgroup = "true"  # as the kubelet\n'
    running(host, text).start_now()
    if not is_loaded:
        host.write(CONTAINERD_CONFIG, text)
    plan = host.write_plan()
    assert (plan.reasons[CONTAINERD_CONFIG], bool(plan.restarts)) == (
        ["containerd-config-wrong-type"],
        is_loaded,
    )
    assert host.read(CONTAINERD_CONFIG) == text.replace('"true"', "true")


def test_a_new_handler_copies_no_mistake(tree):
    tree.write(CONTAINERD_CONFIG, f'version = 2\n{RUNC}SystemdCgroup = "true"\nimports = []\n').apply()
    assert tree.read(CONTAINERD_CONFIG).endswith(
        f'options]\nSystemdCgroup = true\nBinaryName = "{RUNTIME}"\n'
    )


def test_true_as_a_string_or_in_an_idle_table_is_no_fault(host):
    idle = '[plugins."io.containerd.cri.v1.runtime"]\nenable_cdi = "true"\n'
    assert not running(host, f'{GOOD}Root = "true"\n{idle}').rules()


@pytest.mark.parametrize(
    ("version", "first", "second", "severity"),
    [
        ("1.7.24", RUNTIME, "runc", "warning"),
        ("2.1.9", RUNTIME, "runc", "error"),
        ("1.7.24", "runc", RUNTIME, "error"),
        ("2.1.9", "runc", RUNTIME, "warning"),
    ],
)
def test_two_spellings_of_the_binary_are_made_to_agree(host, version, first, second, severity):
    running(host, GOOD.replace(RUNTIME, first) + f'binaryName = "{second}"\n', version)
    host.runs(nvidia=RUNTIME if severity == "warning" else "runc")
    assert host.finding("runtime-entry-malformed").severity == severity
    assert host.plan().is_empty == (severity == "warning")
    assert bool(host.write_plan(fix="runtime-entry-malformed").restarts) == (severity == "error")
    assert host.read(CONTAINERD_CONFIG) == GOOD + f'binaryName = "{RUNTIME}"\n'
    assert not host.runs(nvidia=RUNTIME).rules()


@pytest.mark.parametrize(
    "text",
    [
        GOOD + 'binaryName = "runc"\n',
        GOOD.replace(RUNTIME, "/usr/bin/runc") + f'binaryName = "{RUNTIME}"\n',
        GOOD.replace("BinaryName", "binary_name"),
    ],
)
def test_in_a_tree_every_spelling_ends_on_the_toolkit(tree, text):
    tree.write(CONTAINERD_CONFIG, text).apply()
    (engine,) = tree.plan().host.engines
    assert set(engine.binary_names_of("nvidia").values()) == {RUNTIME}


def test_an_appended_version_holds_the_handler_back_until_it_is_moved(host):
    host.containerd(f"{RUNC}version = 2  # needed\n")
    assert f"version in {CONTAINERD_CONFIG}:4 is below" in host.finding(MISPLACED).evidence
    assert f"gpu_fix={MISPLACED}" in host.finding("runtime-not-registered").blocked_reason
    assert host.plan().is_empty
    assert host.plan(fix=MISPLACED, skip=MISPLACED).is_empty
    assert len(host.write_plan(fix=MISPLACED).restarts) == 1
    assert toml.parse(host.read(CONTAINERD_CONFIG)) == toml.parse(GOOD)
    assert "# needed" in host.read(CONTAINERD_CONFIG)


def test_a_version_is_not_moved_above_tables_that_it_forbids(host):
    host.containerd('[plugins.cri]\nsandbox_image = "x"\nversion = 2\n')
    assert "wants a plugin's full name" in host.finding("config-file-invalid", fix=MISPLACED).evidence
    assert host.plan(fix=MISPLACED).is_empty


def test_appended_imports_are_named_and_followed_on_request(host):
    host.containerd(f"version = 2\n{RUNC}{IMPORTS}").write(DROP_IN, GOOD)
    assert {MISPLACED, IDLE} <= host.rules()
    assert list(host.write_plan(fix=MISPLACED).files) == [CONTAINERD_CONFIG]
    assert host.read(CONTAINERD_CONFIG) == f"version = 2\n{IMPORTS}{RUNC}"
    assert not host.runs(nvidia=RUNTIME).rules()


def test_a_repeated_top_level_key_costs_no_restart(host):
    assert running(host, GOOD + "version = 2\n").finding(MISPLACED).severity == "advice"
    assert not host.write_plan(fix=MISPLACED).restarts
    assert host.read(CONTAINERD_CONFIG) == GOOD


@pytest.mark.parametrize("key", ["root", "state", "default_runtime_name"])
def test_a_key_that_is_unsafe_to_move_is_only_named(host, key):
    running(host, f'{GOOD}[debug]\n{key} = "x"\n')
    evidence = host.finding(MISPLACED).evidence
    assert evidence.startswith(f"{key} in ") and "is below [debug]" in evidence
    assert host.plan(fix=MISPLACED).is_empty


@pytest.mark.parametrize(
    "table",
    [
        '[plugins."io.containerd.nri.v1.nri".default_validator]\nrequired_plugins = ["policy"]\n',
        '[proxy_plugins.soci.exports]\nroot = "/var/lib/soci"\n',
        'root = "/run/runc"\n',
    ],
)
def test_a_tables_own_key_of_a_top_level_name_is_no_fault(host, table):
    assert not running(host, GOOD + table, "2.2.1").rules(fix=MISPLACED)


@pytest.mark.parametrize("directory", ["conf.d", "config.d"])
def test_a_drop_in_that_nothing_imports_is_named_and_not_woken(host, directory):
    path = DROP_IN.replace("conf.d", directory)
    host.containerd(f"version = 2\n{RUNC}").write(path, GOOD + DEFAULT)
    assert host.finding(IDLE).evidence.startswith(
        f'{path} declares the "nvidia" runtime, but {CONTAINERD_CONFIG} does not import'
    )
    assert host.requests == 1
    assert host.write_plan(only=IDLE).restarts
    assert toml.parse(host.read(CONTAINERD_CONFIG)) == toml.parse(GOOD)
    assert "set gpu_default_runtime" in host.runs(nvidia=RUNTIME).finding(IDLE).remedy
    assert host.finding(IDLE, default_runtime=False).severity == "advice"


@pytest.mark.parametrize(
    ("root", "drop_in"),
    [(IMPORTS + GOOD, GOOD), (GOOD, f"version = 2\n{RUNC}"), (GOOD, "[oops\n")],
    ids=["imported", "not about nvidia", "broken and unread"],
)
def test_other_drop_ins_are_no_fault(host, root, drop_in):
    assert not running(host, root).write(DROP_IN, drop_in).rules()


def test_an_old_release_misses_a_relative_pattern(host):
    host.containerd('version = 2\nimports = ["conf.d/*.toml"]\n', "1.6.20").write(DROP_IN, GOOD)
    assert "1.6.20 resolves a relative import pattern from /" in host.finding(IDLE).evidence


def test_the_operators_idle_drop_in_is_only_reported(host):
    text = GOOD.replace(RUNTIME, f"{OPERATOR}/nvidia-container-runtime")
    assert host.operator().containerd().write(DROP_IN, text).finding(IDLE).edits == ()


@pytest.mark.parametrize(("version", "is_wiped"), [("1.7.24", True), ("2.1.9", False)])
def test_on_1x_an_import_wipes_the_roots_handler(host, version, is_wiped):
    other = "/etc/containerd/conf.d/cni.toml"
    running(host, IMPORTS + GOOD, version).write(other, f'version = 2\n[{V2}.cni]\nconf_dir = "/c"\n')
    plan = host.write_plan()
    assert [other in finding.evidence for finding in plan.findings if finding.rule == IDLE] == [
        True
    ] * is_wiped
    assert (list(plan.files), host.rules()) == ([other] * is_wiped, set())


def test_version_1_tables_are_kept_with_advice(tree):
    before = f"[plugins.cri.containerd.runtimes.runc]\n{SHIM}"
    tree.write(CONTAINERD_CONFIG, before).apply(default_runtime=True)
    written = toml.parse(tree.read(CONTAINERD_CONFIG))
    assert (list(written), list(written["plugins"])) == (["plugins"], ["cri"])
    assert "nvidia" in written["plugins"]["cri"]["containerd"]["runtimes"]
    assert tree.finding("containerd-config-version-mismatch").severity == "advice"


def test_in_a_tree_version_1_tables_under_version_2_are_an_error(tree):
    tree.write(CONTAINERD_CONFIG, 'version = 2\n[plugins.cri]\nsandbox_image = "x"\n')
    assert tree.finding("containerd-config-version-mismatch").severity == "error"


def test_cri_is_turned_on_without_a_kubelet_only_in_a_tree_and_on_request(host, tree):
    text = 'disabled_plugins = ["cri", "zfs"]\n'
    assert host.containerd(text).plan(fix="cri-plugin-disabled").is_empty
    assert CONTAINERD_CONFIG not in tree.write(CONTAINERD_CONFIG, text).plan(runtimes="containerd").files
    tree.apply(fix="cri-plugin-disabled")
    assert tree.read(CONTAINERD_CONFIG).startswith('disabled_plugins = ["zfs"]\n')
    assert "nvidia" in tree.plan().host.engines[0].handlers


def test_a_root_is_not_validated_with_an_import_that_is_yet_to_be_fixed(host):
    host.containerd(f"version = 2\n{IMPORTS}", "2.1.9").write(DROP_IN, "\ufeffversion = 2\n")
    plan = host.plan()
    assert [path for path, change in plan.files.items() if change.validator] == [DROP_IN]
    assert plan.restarts["containerd.service"].validator


def test_cri_that_is_off_is_an_error_under_a_kubelet_with_no_other_engine(host):
    assert host.containerd('disabled_plugins = ["cri"]\n').finding(CRI_OFF).severity == "advice"
    host.write("/etc/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n")
    assert (host.finding(CRI_OFF).severity, host.rules()) == ("error", {CRI_OFF})


@pytest.mark.parametrize(
    ("name", "is_off"), [("io.containerd.grpc.v1.cri", True), ("io.containerd.x.v1.y", False)]
)
@pytest.mark.parametrize("engine", ["k3s", "k0s"])
def test_a_distributions_own_file_can_turn_cri_off(host, engine, name, is_off):
    line = f'disabled_plugins = ["{name}"]\n'
    if engine == "k3s":
        host.k3s().write(f"{K3S_DIRECTORY}/config.toml.tmpl", line + '{{ template "base" . }}\n')
    else:
        k0s(host, mine="version = 3\n" + line)
    host.live = {"error": "its CRI plugin is off"}
    assert (CRI_OFF in host.rules(), "runtime-not-running" in host.rules()) == (is_off, not is_off)
