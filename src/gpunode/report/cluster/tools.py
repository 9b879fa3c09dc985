"""Which cluster a command used, and the table of those that each tool reaches."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from pydantic import BaseModel

from gpunode.kube.kubeconfig import Context
from gpunode.report.render.text import Line
from gpunode.report.wording import some_of
from gpunode.rules.cluster.model.tool_targets import ToolTarget, same_cluster

MOST_PLACES = 4


class UsedCluster(BaseModel):
    server: str
    context: str
    kubeconfigs: list[str]

    @classmethod
    def of(cls, context: Context) -> "UsedCluster":
        return cls(server=context.address, context=context.name, kubeconfigs=list(map(str, context.sources)))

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


def report(sights: Sequence[ToolTarget], not_looked_at: Sequence[str]) -> ToolsReport:
    known: list[ToolTarget] = []

    def number(one: ToolTarget) -> int | None:
        verdicts = [same_cluster(one, other) for other in known]
        if True in verdicts:
            return verdicts.index(True) + 1
        if None in verdicts or not one.server:
            return None
        known.append(one)
        return len(known)

    tools = [
        ToolReach(
            host=one.host or None,
            account=one.account,
            tool=one.tool,
            cluster=number(one),
            server=one.server or None,
            version=one.version or None,
            context=one.context or None,
            kubeconfigs=one.files,
            overrides=one.overrides,
            note=f"{one.program} is a script, and may choose another"
            if one.is_script
            else one.trouble or None,
        )
        for one in sights
    ]
    return ToolsReport(tools=tools, tools_not_looked_at=list(not_looked_at))


def lines(found: ToolsReport, has_target: bool, verbose: bool) -> Iterator[Line]:
    places = [(place, list(tools)) for place, tools in groupby(found.tools, _place)]
    shown = places if verbose else places[:MOST_PLACES]
    for place, tools in shown:
        yield f"For {place}:", None
        width = max(len(one.tool) for one in tools)
        for one in tools:
            yield f"  {one.tool:{width}}  {_row(one)}", "yellow" if one.note else None
    if len(shown) < len(places):
        yield f"And {len(places) - len(shown)} more; --verbose shows them.", None
    if len(places) > 1:
        yield "Only for the first were the shell's variables, such as KUBECONFIG, seen.", None
    if found.tools_not_looked_at:
        hosts = some_of(found.tools_not_looked_at, None if verbose else MOST_PLACES)
        yield f"The tools on {hosts} were not looked at.", None
    elif not has_target:
        yield "Only this machine's tools were looked at.", None
    yield "", None


def _place(one: ToolReach) -> str:
    return f"{one.account} on {one.host or 'this machine'}"


def _row(one: ToolReach) -> str:
    source = [f"context {one.context}" if one.context else "", ":".join(one.kubeconfigs), *one.overrides]
    parts = [f"cluster {one.cluster or '?'}" if one.server else "", one.server, one.version]
    parts += [f"({', '.join(filter(None, source))})" if any(source) else "", one.note]
    return "  ".join(filter(None, parts))
