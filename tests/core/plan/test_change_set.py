"""A plan's changes as plain data, and the requests and replies that the schema describes."""

import json
import sys
import types
import typing
from pathlib import Path

import pydantic
import pytest

from gpunode.model import edits
from gpunode.onhost import protocol
from gpunode.plan import request
from gpunode.plan.changes.change_set import ChangeSet
from gpunode.plan.plan import Plan
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME
from tests.support.software.docker import docker

NOT_UTF_8 = b"\xff\xed\xa0\x80 caf\xc3\xa9 \xf0\x9f\x98\x80 \0".decode("utf-8", "surrogateescape")
EDITS = [
    edits.SetText(CONTAINERD_CONFIG, f"# {NOT_UTF_8}\n"),
    edits.DeviceStep("node", "/dev/nvidia0", "195:0", "", False),
    edits.SetKernelValue("/proc/sys/" + NOT_UTF_8, "1", "2"),
    edits.LoadModule("nvidia"),
    edits.Restart("containerd.service", "/run/socket", 9, "", ("check",), {"nvidia": RUNTIME}),
    edits.RestartContainer("default/web/main"),
    edits.StartUnit("new.service"),
    edits.StopUnit("old.service"),
    edits.ReloadSystemd(),
    edits.InstallToolkit("1.20.0"),
    edits.CloseInterruptedRun(),
    edits.Uncordon(),
    edits.Disruption("containerd.service", "A restart", ("default/web/main",)),
    edits.Notice(NOT_UTF_8),
]


@pytest.fixture
def plan(host):
    plan = host.containerd().plan()
    plan.add(EDITS, "a-rule")
    plan.update(given_up=(("containerd.service", "envvar"),))
    return plan


@pytest.fixture
def schema(monkeypatch):
    """The stub, run as a module whose types refuse unknown keys."""
    module = types.ModuleType("schema")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    stub = Path(protocol.__file__).with_suffix(".pyi").read_text()
    exec("from __future__ import annotations\n" + stub, vars(module))

    def check(name, value):
        adapter = pydantic.TypeAdapter(list[getattr(module, name)], config={"extra": "forbid"})
        adapter.validate_json(json.dumps([value]), strict=True)

    return check


@pytest.mark.parametrize("edit_type", typing.get_args(edits.Edit))
def test_each_edit_belongs_to_one_kind_of_change(edit_type):
    assert sum(issubclass(edit_type, kind.edit_type) for kind in ChangeSet().kinds.values()) == 1


def test_every_kind_comes_back_from_json_with_bytes_that_are_not_utf_8(plan):
    assert not any(kind.is_empty for kind in plan.changes.kinds.values()), "add the new kind to EDITS"
    assert ChangeSet.from_json(plan.changes.to_json().encode("ascii")) == plan.changes


def test_a_revert_comes_back_from_json(tree):
    tree.program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n").apply()
    changes = tree.session().plan_revert().changes
    assert changes.runs.reverts and ChangeSet.from_json(changes.to_json()) == changes


@pytest.mark.parametrize("text", ['{"a_later_kind": {}}', '{"stops": {"more": 1}}', "[", "[]"])
def test_changes_that_are_not_understood_whole_are_refused(text):
    with pytest.raises(ValueError):
        ChangeSet.from_json(text)


def test_asking_twice_is_the_same_as_asking_once(plan):
    assert plan.changes.with_edits(EDITS, plan.host, "a-rule") == plan.changes


def test_a_fresh_plan_may_differ_only_in_whom_it_disrupts_and_what_it_says(plan):
    overlooked = [
        type(edit) for edit in EDITS if not ChangeSet().differences(Plan.of_edits(plan.host, [edit]).changes)
    ]
    assert overlooked == [edits.RestartContainer, edits.Uncordon, edits.Disruption, edits.Notice]


def test_a_device_node_that_has_been_made_since_is_no_difference(plan):
    assert not Plan.of_edits(plan.host, [EDITS[1]]).changes.differences(ChangeSet())


def test_requests_have_exactly_the_keys_and_types_of_the_schema(host, schema):
    plan = docker(host.containerd()).plan(runtimes="containerd,docker")
    plan.add([*EDITS[1:2], edits.SetKernelValue("/proc/sys/a", "1", "2"), *EDITS[3:-1]])
    assert {restart.how for restart in plan.restarts.values()} == {"restart", "reload"}
    for make in (request.for_change, request.for_rehearsal, request.for_verification):
        assert make(plan)
        schema("Request", make(plan))
    with pytest.raises(ValueError, match="batch"):
        schema("Request", {"plan": {}})


def test_the_requests_and_replies_of_an_apply_and_a_revert_follow_the_schema(tree, schema, monkeypatch):
    send, plans = tree.request, []

    def checked(sent):
        schema("Request", sent)
        plans.extend(filter(None, [sent.get("plan")]))
        reply = send(sent)
        schema("Reply", reply)
        return reply

    monkeypatch.setattr(tree, "request", checked)
    tree.program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n")
    assert tree.apply().applied and tree.revert().applied and len(plans) == 2
