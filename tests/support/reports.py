"""Made-up reports, and the command line run in this process."""

import io
import json

from jsonschema import Draft202012Validator

from gpunode.cli.main import run
from gpunode.report.model import HostReport, ReportedFinding
from gpunode.report.render.run import lines
from gpunode.report.style import Style
from gpunode.rules.registry import host_rules
from tests.support.project import PROJECT

SCHEMA_FILE = PROJECT / "docs/report.schema.json"
HOSTILE = "\"'><img src=x onerror=alert(1)>`</code><script>`\x1b]0;t\x07\x9b2J\r\u202e\udcff\\\n}#"
RULE, OTHER_RULE = "runtime-not-registered", "nvml-failed"


def finding(evidence="It has no handler.", **fields):
    usual = {"rule": RULE, "severity": "error", "remedy": "Add one.", "cure": "none"}
    return ReportedFinding(**{**usual, "evidence": evidence, **fields})


def report(name, *findings, **fields):
    status = "errors" if any(one.severity == "error" for one in findings) else "healthy"
    usual = {"name": name, "status": status, "findings": findings, "checked_by": list(host_rules())}
    return HostReport(**{**usual, **fields})


def shown(*reports, view="plan", **style):
    return "\n".join(line for line, _ in lines(reports, view, Style(**style)))


def hostile_report(name):
    """With `HOSTILE` in every field that holds a host's words."""
    text = HOSTILE
    process = {"pid": 1, "name": text, "workload": text, "memory_bytes": None}
    gpu = {"index": 0, "name": text, "uuid": text, "memory_bytes": None, "processes": [process]}
    items = [{"name": text, "result": "failed", "detail": text}]
    return report(
        name,
        finding(text, remedy=text, breaks=text, avoid=text, fix="withheld", blocked_reason=text),
        status="failed",
        message=text,
        not_checked=[{"rule": OTHER_RULE, "reason": text}],
        changes=[{"kind": "file", "path": text, "diff": f"--- a\n+++ a\n@@\n+{text}\n", "rules": [RULE]}],
        restarts=[{"unit": text, "rules": [RULE], "stops_workloads": True, "also_loads": [text]}],
        disruptions=[{"subject": text, "cause": text, "workloads": [text]}],
        notices=[text],
        verification=[{"where": "host", "result": "failed", "detail": text, "gpus": [gpu], "items": items}],
    )


def _closed(schema):
    """As published, less the room for later releases."""
    if not isinstance(schema, dict):
        return [_closed(one) for one in schema] if isinstance(schema, list) else schema
    closed = {"enum" if key == "examples" else key: _closed(value) for key, value in schema.items()}
    return closed | ({"additionalProperties": False} if "properties" in schema else {})


def validated(text):
    """A document may hold only the keys and values that the schema names."""
    document, schema = json.loads(text), json.loads(SCHEMA_FILE.read_text())
    Draft202012Validator(schema).validate(document)
    Draft202012Validator(_closed(schema)).validate(document)
    return document


def command_line(capsys, monkeypatch):
    def invoke(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin))
        status = run([str(argument) for argument in arguments])
        out, errors = capsys.readouterr()
        if "--json" in arguments:
            validated(out)
        return status, out, errors

    return invoke
