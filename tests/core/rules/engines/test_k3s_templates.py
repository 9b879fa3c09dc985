"""Templates and containerd drop-ins, which k3s and RKE2 treat alike."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpunode.formats import toml
from gpunode.model.engine import runtimes_key
from gpunode.model.engines.k3s import template_edits
from gpunode.model.engines.k3s.template import Template
from gpunode.model.engines.k3s.template_actions import Facts
from tests.support.hosts import K3S_DIRECTORY, OPERATOR, RUNTIME, V2, V3
from tests.support.software.k3s_templates import (
    BROKEN,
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
    HASHED,
    RKE2_DIRECTORY,
    default_table,
    nvidia_tables,
    rke2,
    snippet,
)

IGNORED = "k3s-template-ignored"


def test_a_template_that_the_operator_writes_is_never_edited(host):
    binary = f"{OPERATOR}/nvidia-container-runtime"
    rke2(host.operator()).write(f"{RKE2_DIRECTORY}/config.toml.tmpl", snippet(binary)).runs(
        "nvidia", nvidia=binary
    )
    assert f"CONTAINERD_CONFIG in toolkit.env to {RKE2_DIRECTORY}/config.toml." in host.finding(BROKEN).remedy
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
    assert [finding.severity for finding in findings(host)] == ["warning", "warning"] and host.plan().is_empty
    assert host.plan(fix=BROKEN).files[V2_TEMPLATE].after is None
    host.write(V2_TEMPLATE, FROZEN.replace("rancher/mirrored", "mine/a") + nvidia_tables())
    assert findings(host, fix=BROKEN)[0].remedy.endswith("The settings to keep are sandbox_image.")


def test_a_hashed_directory_that_is_gone_gives_way_to_the_current_one(host):
    current = "/var/lib/rancher/k3s/data/current/bin"
    host.k3s().write(V2_TEMPLATE, FROZEN)
    assert f"{current} instead, because it does not exist" in findings(host)[0].blocked_reason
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
    errors = [finding for finding in findings(host) if finding.severity == "error"]
    assert [hazard in error.evidence for error in errors] == ([True] if hazard else [])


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
    assert host.finding(IGNORED).evidence.endswith("lacks containerd.runtimes.kata.runtime_type.")
    assert IGNORED not in host.write(V3_TEMPLATE, BASE + KATA.replace(V2, V3)).rules()
    assert "could not read" in host.write(V2_TEMPLATE, "{{").finding(IGNORED).evidence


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
    assert list(host.plan().files) == [f"{K3S_DIRECTORY}/config.toml.d/50-gpunode.toml"]
    assert list(host.write(V2_TEMPLATE, COPY).plan().files) == [V2_TEMPLATE]


def test_a_rendered_file_that_is_invalid_does_not_block_the_reset(host):
    importing(host.k3s().program(ELSEWHERE)).write(V3_TEMPLATE, BASE + nvidia_tables(V3, ELSEWHERE))
    host.write(
        f"{K3S_DIRECTORY}/config.toml", host.read(f"{K3S_DIRECTORY}/config.toml") + nvidia_tables(V3) * 2
    )
    host.write_plan()
    assert host.read(V3_TEMPLATE) == BASE and ELSEWHERE in host.read(f"{DROP_INS}/50-gpunode.toml")


def test_containerd_1_gets_no_drop_in_since_it_would_replace_everything(host):
    importing(off_the_path(host).k3s(OLD), version=2)
    assert list(host.plan().files) == [V2_TEMPLATE]
    host.write(f"{K3S_DIRECTORY}/config.toml.d/mine.toml", f"version = 2\n[{V2}]\nenable_cdi = true\n")
    assert "replaces all other CRI settings" in host.finding("runtime-not-registered").blocked_reason
    assert "in place of the rendered ones" in host.finding(BROKEN).evidence


@pytest.mark.parametrize(("name", "is_edited"), [("10-mine.toml", True), ("99-nvidia.toml", False)])
def test_only_the_operators_drop_in_is_left_as_it_is(host, name, is_edited):
    importing(host.k3s()).write(f"{DROP_INS}/{name}", "version = 3\n" + nvidia_tables(V3, "/gone/x"))
    assert list(host.plan().files) == ([f"{DROP_INS}/{name}"] if is_edited else [])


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
    twice = template.declared_twice(Facts(["nvidia"], has_default=False))
    after = template_edits.without_tables(twice, template)
    assert after == template.text.replace(nvidia_tables().replace("\n", newline), "")
    assert template_edits.without_tables(twice, Template.parse(after, 2)) == after
