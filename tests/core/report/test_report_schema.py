"""`command_line` validates every document that it sees, so the other tests of the command line do too."""

import json

import pytest
from jsonschema import Draft202012Validator

from gpunode.cli.output import Printer
from gpunode.report.schema import json_schema
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME
from tests.support.reports import SCHEMA_FILE, command_line, hostile_report, validated


@pytest.fixture
def gpunode(capsys, monkeypatch):
    return command_line(capsys, monkeypatch)


def test_the_published_schema_is_that_of_the_models():
    Draft202012Validator.check_schema(json_schema())
    is_current = json.loads(SCHEMA_FILE.read_text()) == json_schema()
    assert is_current, "run `make docs`"


def test_each_command_s_document_is_valid(gpunode, tree, tmp_path):
    tree.write(CONTAINERD_CONFIG, "version = 2\n")
    commands = [["doctor"], ["plan"], ["snapshot", "-o", tmp_path], ["apply", "-y"], ["revert", "-y"]]
    documents = [validated(gpunode(*words, "--root", tree.root, "--json")[1]) for words in commands]
    statuses = [document["hosts"][0]["status"] for document in documents]
    assert statuses == ["errors", "pending", "saved", "changed", "changed"]


def test_the_documents_of_verify_and_of_a_full_report_are_valid(host, capsys):
    host.containerd().write_plan()
    output = Printer("verify", as_json=True)
    output.add(host.runs(nvidia=RUNTIME).session().verify(), "check")
    output.add(hostile_report("b"), "check")
    output.finish()
    assert validated(capsys.readouterr().out)["hosts"][0]["verification"][0]["gpus"]


@pytest.mark.parametrize("command", ["doctor", "plan", "apply", "revert", "verify", "snapshot", "explain"])
def test_a_failure_has_the_document_of_its_command(gpunode, command):
    status, out, _ = gpunode(command, "--json")
    document = validated(out)
    assert status == 1 and document.pop("error")
    assert document["causes" if command == "explain" else "hosts"] == []
    assert ("hosts" in document) == (command != "explain")


@pytest.mark.parametrize(
    ("document", "is_valid"),
    [
        ({"schema": 1, "new": 1, "hosts": [{"name": "a", "status": "novel", "new": 1}]}, True),
        ({"schema": 1, "causes": [{"rule": "a", "severity": "error", "new": 1}]}, True),
        ({"schema": 2, "hosts": []}, False),
        ({"schema": 1}, False),
        ({"schema": 1, "hosts": [{"name": "a", "status": "errors", "findings": [{"rule": "a"}]}]}, False),
    ],
)
def test_a_later_release_may_add_but_not_take_away(document, is_valid):
    assert Draft202012Validator(json_schema()).is_valid(document) == is_valid
