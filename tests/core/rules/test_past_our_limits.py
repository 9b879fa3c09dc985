"""A valid file past one of gpunode's limits is not checked, and is never called invalid."""

import json

import pytest

from gpunode.rules.cluster.model import device_plugin_config
from gpunode.rules.rule import NotCheckedError
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG, V2
from tests.support.software import crio
from tests.support.software.cdi import spec
from tests.support.software.distributions import STOCK, k0s, microk8s
from tests.support.software.docker import DAEMON_JSON, docker
from tests.support.software.k3s_templates import CONFIG, V3_TEMPLATE
from tests.support.software.rancher import BASE

MIRRORS = "".join(f'[{V2}.registry.mirrors."r{n}"]\nendpoint = ["https://m"]\n' for n in range(2000))
LONG = "#\n" * 140_000
DEEP = "[" * 40 + "]" * 40


def many_drop_ins(host, directory, ending):
    for number in range(260):
        host.write(f"{directory}/{number}.{ending}", "")
    return host


CASES = {
    "toml values": (lambda host: host.containerd("version = 2\n" + MIRRORS), CONTAINERD_CONFIG),
    "toml size": (lambda host: host.containerd(LONG), CONTAINERD_CONFIG),
    "toml depth": (lambda host: host.containerd(f"a = {DEEP}\n"), CONTAINERD_CONFIG),
    "what the host sends": (lambda host: host.containerd(" " * 5_000_000), CONTAINERD_CONFIG),
    "imports": (
        lambda host: many_drop_ins(host.containerd('imports = ["d/*.toml"]'), "/etc/containerd/d", "toml"),
        CONTAINERD_CONFIG,
    ),
    "json size": (lambda host: docker(host, json.dumps({"labels": ["a=b"] * 50_000})), DAEMON_JSON),
    "json depth": (lambda host: docker(host, f'{{"a": {DEEP}}}'), DAEMON_JSON),
    "yaml depth": (lambda host: host.k3s().write(CONFIG, f"a: {DEEP}\n"), CONFIG),
    "template size": (lambda host: host.k3s().write(V3_TEMPLATE, BASE + LONG), V3_TEMPLATE),
    "template values": (lambda host: host.k3s().write(V3_TEMPLATE, BASE + MIRRORS), V3_TEMPLATE),
    "k0s": (lambda host: k0s(host, large=LONG), "/etc/k0s/containerd.d/large.toml"),
    "microk8s": (lambda host: microk8s(host, STOCK + LONG), "containerd-template.toml"),
    "crio's directory": (
        lambda host: many_drop_ins(crio.install(host), crio.DIRECTORY, "conf"),
        crio.DIRECTORY,
    ),
    "the toolkit": (lambda host: host.write(TOOLKIT_CONFIG, LONG), TOOLKIT_CONFIG),
    "what the host masks": (lambda host: host.containerd("#a\n" * 110_000), CONTAINERD_CONFIG),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_not_checked_and_says_why(host, case):
    install, path = CASES[case]
    install(host)
    plan = host.plan()
    assert [one.evidence for one in plan.findings if one.rule != "runtime-not-found"] == []
    assert plan.is_empty
    reason = {one.rule: one.reason for one in plan.not_checked}["config-file-invalid"]
    assert path in reason and "gpunode's limit" in reason


@pytest.mark.parametrize(
    ("text", "release", "reason"),
    [
        ("version = 2\room_score = 1\r", "1.7.24", "CR alone"),
        (f"version = 2\n[{V2}.containerd.runtimes.nvidia.Options]\n", "2.1.4", "spells options as Options"),
        (f"version = 2\n[{V2}.containerd.RUNTIMES.nvidia]\n", "1.7.24", "spells runtimes as RUNTIMES"),
    ],
)
def test_a_spelling_that_only_containerd_follows_is_not_checked(host, text, release, reason):
    plan = host.containerd(text, release).plan()
    assert not plan.findings and reason in plan.not_checked[0].reason


def test_an_engine_that_was_not_read_does_not_pass(host):
    host.containerd("version = 2\n" + MIRRORS).path(RUNTIME).unlink()  # Its handler may name another toolkit.
    report = host.report()
    assert (
        not report.findings
        and "not checked, because /etc/containerd/config.toml was not read" in report.message
    )
    assert {"runtime-not-registered", "toolkit-not-installed"} <= {one.rule for one in report.not_checked}


def test_a_setting_that_cannot_be_applied_fails_the_run(host):
    report = host.containerd(LONG).report(default_runtime=True)
    assert report.status == "failed"
    assert [(one.rule, one.severity) for one in report.findings] == [("config-file-unreadable", "warning")]


def test_an_invalid_file_beside_it_is_still_reported(host):
    host.containerd(LONG).write(TOOLKIT_CONFIG, "a = \n")
    assert TOOLKIT_CONFIG in host.finding("config-file-invalid").evidence


@pytest.mark.parametrize(("kind", "is_missing"), [("nvidia.com/gpu", False), ("example.org/fpga", True)])
def test_a_large_cdi_spec_is_not_taken_for_a_missing_one(host, kind, is_missing):
    host.program("/usr/bin/podman").write("/etc/cdi/large.yaml", spec(kind=kind) + "\n" * 1_100_000)
    plan = host.plan()
    assert ("cdi-spec-missing" in {one.rule for one in plan.findings}) == is_missing
    assert ("cdi-spec-missing" in {one.rule for one in plan.not_checked}) != is_missing


def test_a_deep_device_plugin_config_is_not_checked():
    with pytest.raises(NotCheckedError, match="gpunode's limit"):
        device_plugin_config.parse(f"version: v1\na: {DEEP}\n")


@pytest.mark.parametrize("text", [LONG, "a = \n"], ids=["too large", "invalid"])
def test_what_does_not_rest_on_the_engine_is_still_checked_and_nothing_is_guessed(host, text):
    plan = host.containerd(text).plan()
    assert plan.host.char_links.unknown
    assert not {"apply-interrupted", "cordon-left-behind"} & {one.rule for one in plan.not_checked}
