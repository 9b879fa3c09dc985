"""Which cluster a command used, and the table of those that each tool reaches."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from pydantic import BaseModel

from gpunode.report.render.text import Line
from gpunode.report.wording import some_of
from gpunode.rules.cluster.model.tool_targets import ToolTarget, same_cluster

MOST_PLACES = 4
_SCRIPT = "{} is a script, and may choose another cluster"


class UsedCluster(BaseModel):
    server: str
    context: str
    kubeconfigs: list[str]

    def __str__(self) -> str:
        files = f" of {':'.join(self.kubeconfigs)}" if self.kubeconfigs else ""
        return f"Cluster: {self.server} (context {self.context}{files})"


class ToolReach(BaseModel):
    host: str | None  # None for the machine that gpunode runs on.
    account: str
    tool: str
    cluster: int | None  # Equal numbers are one cluster. None where that is not known.
    server: str | None
    version: str | None
    context: str | None
    kubeconfigs: list[str]
    overrides: list[str]
    note: str | None


class ToolsReport(BaseModel):
    tools: list[ToolReach]
    tools_not_looked_at: list[str]  # Hosts.


def report(targets: Sequence[ToolTarget], not_looked_at: Sequence[str]) -> ToolsReport:
    known: list[ToolTarget] = []

    def number(target: ToolTarget) -> int | None:
        verdicts = [same_cluster(target, earlier) for earlier in known]
        if True in verdicts:
            return verdicts.index(True) + 1
        if None in verdicts or not target.server:
            return None
        known.append(target)
        return len(known)

    tools = [
        ToolReach(
            host=target.host or None,
            account=target.account,
            tool=target.tool,
            cluster=number(target),
            server=target.server or None,
            version=target.version or None,
            context=target.context or None,
            kubeconfigs=target.files,
            overrides=target.overrides,
            note=_SCRIPT.format(target.program) if target.is_script else target.error or None,
        )
        for target in targets
    ]
    return ToolsReport(tools=tools, tools_not_looked_at=list(not_looked_at))


def lines(found: ToolsReport, has_target: bool, verbose: bool) -> Iterator[Line]:
    places = [(place, list(tools)) for place, tools in groupby(found.tools, _place)]
    shown = places if verbose else places[:MOST_PLACES]
    for place, tools in shown:
        yield f"For {place}:", None
        width = max(len(tool.tool) for tool in tools)
        for tool in tools:
            yield f"  {tool.tool:{width}}  {_row(tool)}", "yellow" if tool.note else None
    if len(shown) < len(places):
        yield f"Use --verbose to see {len(places) - len(shown)} more.", None
    if len(places) > 1:
        yield f"KUBECONFIG and other shell variables were read only for {places[0][0]}.", None
    if found.tools_not_looked_at:
        hosts = some_of(found.tools_not_looked_at, None if verbose else MOST_PLACES)
        yield f"gpunode did not check kubectl and Helm on {hosts}.", None
    elif not has_target:
        yield "gpunode checked kubectl and Helm on this machine only.", None
    yield "", None


def _place(tool: ToolReach) -> str:
    return f"{tool.account} on {tool.host or 'this machine'}"


def _row(tool: ToolReach) -> str:
    source = [f"context {tool.context}" if tool.context else "", ":".join(tool.kubeconfigs), *tool.overrides]
    parts = [f"cluster {tool.cluster or '?'}" if tool.server else "", tool.server, tool.version]
    parts += [f"({', '.join(filter(None, source))})" if any(source) else "", tool.note]
    return "  ".join(filter(None, parts))
