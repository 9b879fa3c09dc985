"""Discovery of the clusters that gpunode and the local tools point at.

No tool is run, and no credential plugin but gpunode's own.
"""

import base64
import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

from gpunode.kube.api import Api
from gpunode.kube.errors import RefusedError, UnavailableError
from gpunode.kube.kubeconfig import PATH_KEYS, Context, NoKubeconfigError, Section, read_context
from gpunode.kube.nodes import ClusterError
from gpunode.onhost.collect import kube_clusters, kube_tools
from gpunode.rules.cluster.model.tool_targets import GPUNODE, ToolTarget

Facts = dict[str, Any]
MOST_BYTES = 1 << 20


def find_tool_targets(api: Api, overrides: list[str]) -> list[ToolTarget]:
    """Return each local tool's target. `overrides` are the flags or settings that chose `api`'s cluster."""
    me, prober = kube_tools.this_account(), _Prober()
    shell: Facts = {"knows_shell": True, "under_sudo": me.uid == 0 and os.environ.get("SUDO_UID", "0") != "0"}
    targets = [ToolTarget(account=me.name, tool=GPUNODE, overrides=overrides, **shell, **prober.of_own(api))]
    for tool in kube_tools.tools(os.environ, os.path.expanduser("~")):
        targets.append(ToolTarget(**kube_clusters.describe(me, tool), **shell, **prober.of_tool(tool)))
    for account in kube_tools.behind_sudo(os.environ):
        for tool in kube_tools.tools({"PATH": os.environ.get("PATH", "")}, account.home):
            facts = prober.of_tool(tool, kube_clusters.reader_of(account, tool))
            targets.append(ToolTarget(**kube_clusters.describe(account, tool), **facts))
    return targets


def _read_as(reader: kube_tools.Account, files: list[Path], chooser: str) -> Context:
    """Read a context as `reader`, and inline the files that it names, so that root opens none of them."""
    with kube_tools.rights_of(reader):
        if odd := [file for file in files if not os.path.isfile(file)]:
            raise ClusterError(f"{reader.name} cannot read {odd[0]} as a file")
        context = read_context(files, None, chooser)
        cluster, user = (_inlined(section, reader) for section in (context.cluster, context.user))
    return dataclasses.replace(context, cluster=cluster, user=user)


def _inlined(section: Section, reader: kube_tools.Account) -> Section:
    whole = {key: value for key, value in section.items() if key not in PATH_KEYS}
    for key in filter(section.get, PATH_KEYS):
        try:
            with open(os.open(section[key], os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                data = file.read(MOST_BYTES) or b""
        except (OSError, ValueError):
            raise ClusterError(f"{reader.name} cannot read the file that `{key}` names") from None
        if key == "tokenFile":
            whole["token"] = data.decode(errors="replace").strip()
        else:
            whole[f"{key}-data"] = whole.get(f"{key}-data") or base64.b64encode(data).decode()
    return whole


class _Prober:
    """A cache of the servers' answers, so that each is asked once for each set of credentials."""

    def __init__(self) -> None:
        self._answers: dict[str, Facts] = {}

    def of_own(self, api: Api) -> Facts:
        try:
            context = api.context
        except ClusterError as error:
            return _without_context(error)
        self._answers[_key(context)] = _ask(api)
        return {"files": list(map(str, context.sources)), **self._of_context(context)}

    def of_tool(self, tool: kube_tools.Tool, reader: kube_tools.Account | None = None) -> Facts:
        name, server = (tool.overrides.get(key, "") for key in ("HELM_KUBECONTEXT", "HELM_KUBEAPISERVER"))
        chooser = "HELM_KUBECONTEXT" if name else "kubectl config use-context"
        server = f"https://{server}" if server and "://" not in server else server
        try:
            files = list(map(Path, tool.files))
            context = (
                _read_as(reader, files, chooser) if reader else read_context(files, name, chooser, server)
            )
            found = self._of_context(context)
        except ClusterError as error:
            if server and isinstance(error, NoKubeconfigError):
                return {"error": "not contacted, because only environment variables name this server"}
            return _without_context(error)
        # The kubeconfig's authority says nothing of another server.
        return found | {"authority": ""} if server else found

    def _of_context(self, context: Context) -> Facts:
        key = _key(context)
        # A plugin may open a browser, and another account's must not run as root.
        if key not in self._answers:
            skipped = {"error": kube_clusters.USES_PLUGIN}
            self._answers[key] = skipped if context.user.get("exec") else _ask(Api(lambda: context))
        return {
            "context": context.name,
            "server": kube_clusters.without_login(context.cluster["server"]),
            "authority": _authority(context.cluster),
            **self._answers[key],
        }


def _key(context: Context) -> str:
    return repr((context.cluster, context.user))


def _without_context(error: ClusterError) -> Facts:
    return {"error": kube_clusters.NO_KUBECONFIG if isinstance(error, NoKubeconfigError) else str(error)}


def _ask(api: Api) -> Facts:
    found: Facts = {}
    usual, api.seconds = api.seconds, kube_clusters.SECONDS
    try:
        found["version"] = api.version()
        with contextlib.suppress(RefusedError):
            found["uid"] = api.get("namespaces", "kube-system")["metadata"].get("uid", "")
    except ClusterError as error:
        if not found:
            found = {"error": str(error), "is_down": isinstance(error, UnavailableError)}
    finally:
        api.seconds = usual
    return found


def _authority(cluster: Section) -> str:
    try:
        if data := cluster.get("certificate-authority-data"):
            return kube_clusters.fingerprint(base64.b64decode(data))
        with open(cluster["certificate-authority"], "rb") as file:
            return kube_clusters.fingerprint(file.read(MOST_BYTES))
    except (ValueError, TypeError, KeyError, OSError):
        return ""
