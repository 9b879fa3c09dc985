"""The JSON Schema of what `--json` prints. `python -m gpunode.report.schema` prints it."""

import json
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import LiteralSchema

from gpunode.report.cluster.check import CheckedNode
from gpunode.report.cluster.setup import ReportedObject, ValuesGroup
from gpunode.report.cluster.tools import ToolReach, UsedCluster
from gpunode.report.cluster.workloads import WorkloadKeys
from gpunode.report.history import ListedRun
from gpunode.report.model import SCHEMA, HostReport
from gpunode.rules.rule import Severity


class Document(BaseModel):
    version: int = Field(alias="schema", json_schema_extra={"const": SCHEMA})
    error: str | None = Field(default=None, description="Set when the run as a whole failed.")


class HostsDocument(Document, WorkloadKeys):
    """From every command but explain. `runs` is from history, and the other keys from `cluster`."""

    hosts: list[HostReport]
    runs: list[ListedRun] = Field(default=[], description="Each host's runs, oldest first.")
    cluster: UsedCluster | None = None
    gpu_nodes: list[CheckedNode] = []
    tools: list[ToolReach] = []
    tools_not_looked_at: list[str] = []
    chart: str = ""
    values: dict[str, Any] | None = None
    groups: list[ValuesGroup] = []
    differences: dict[str, dict[str, list[str]]] = Field(
        default={}, description="For each key, the hosts by the value that they need."
    )
    objects: list[ReportedObject] = []
    manifests: list[dict[str, Any]] | None = None


class Cause(BaseModel):
    rule: str
    severity: Severity
    meaning: str = ""
    breaks: str = ""
    sign: str = Field(default="", description="How to tell it by hand from other causes of the same error.")
    remedy: str = ""
    avoid: str = ""
    cured: str = ""
    matched: list[str] = Field(default=[], description="The parts of the text that point to it.")
    hints: list[str] = []
    vague: bool = Field(default=False, description="Only errors with many other causes point to it.")


class CausesDocument(Document):
    """From explain: the likeliest cause first."""

    causes: list[Cause]
    suggestions: list[str] = Field(
        default=[], description="Rule ids that a text with no cause may have meant."
    )


class _OpenToAdditions(GenerateJsonSchema):
    def literal_schema(self, schema: LiteralSchema) -> JsonSchemaValue:
        """List the values as `examples`. With `enum`, a reader would reject a later release's values."""
        return {"type": "string", "examples": list(schema["expected"])}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    documents: TypeAdapter[Document] = TypeAdapter(HostsDocument | CausesDocument)
    return {
        "$schema": _OpenToAdditions.schema_dialect,
        "title": "What gpunode --json prints",
        "description": "Later releases may add keys and values. `examples` lists the values of this one.",
        **documents.json_schema(mode="serialization", schema_generator=_OpenToAdditions),
    }


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
