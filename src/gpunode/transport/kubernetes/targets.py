"""The Nodes that a target such as `@kubernetes/pool=gpu` names, and the pod that reaches each."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import click
from pyinfra import logger
from pyinfra.api.exceptions import ConnectorDataTypeError

from gpunode.kube import pod_settings
from gpunode.kube.api import Api
from gpunode.kube.nodes import NODE_KEY, VALID_NAME, ClusterError
from gpunode.kube.shared import api_of
from gpunode.transport.kubernetes.manifest import DEFAULT_IMAGE, PodChoices
from gpunode.transport.kubernetes.pod import ShellPod

PREFIX = "@kubernetes/"
LISTED_AT_KEY = "kubernetes_listed_at"  # The server that a selector was looked up in.
# pyinfra splits a target on the command line at each comma. No label can hold this sign.
AND = "+"


def hosts_of(name: str | None) -> dict[str, dict[str, Any]]:
    """Return the data of each host that the text after `@kubernetes/` names, by the host's name."""
    if not name or not name.strip(f" ,{AND}"):
        raise ClusterError(
            f"@kubernetes needs a Node or a label selector, as in {PREFIX}gpu-1 or "
            f"{PREFIX}nvidia.com/gpu.present=true"
        )
    is_node, arguments = bool(VALID_NAME.fullmatch(name)), _command_line()
    _refuse_split(name, is_node, str(arguments.get("inventory") or arguments.get("target")))
    # The options of `gpunode cluster` choose the cluster for its hosts too.
    options = {"gpu_kubeconfig": arguments.get("kubeconfig"), "gpu_kube_context": arguments.get("context")}
    chosen = {key: value for key, value in options.items() if value is not None}
    if is_node:
        return {PREFIX + name: {NODE_KEY: name, **chosen}}
    given = (pair.partition("=") for pair in arguments.get("data") or ())
    api = _api_of(chosen | {key: value.strip('"') for key, _, value in given})
    try:
        nodes = _matching(api, name.replace(AND, ","))
    except ClusterError as error:
        raise ClusterError(f"cannot list the Nodes of {PREFIX}{name}: {error}") from None
    return {PREFIX + node: {NODE_KEY: node, LISTED_AT_KEY: api.context.address, **chosen} for node in nodes}


def pod_for(data: Mapping[str, Any]) -> ShellPod:
    """Return the pod for a host with this data. It is not created yet."""
    choices = PodChoices(
        data[NODE_KEY],
        _setting(data, "gpu_pod_image", pod_settings.image) or DEFAULT_IMAGE,
        _setting(data, "gpu_pod_namespace", pod_settings.name),
        _setting(data, "gpu_pod_runtime_class", pod_settings.name),
    )
    return ShellPod(_api_of(data), choices, data.get(LISTED_AT_KEY))


def _api_of(data: Mapping[str, Any]) -> Api:
    return api_of(_setting(data, "gpu_kubeconfig"), _setting(data, "gpu_kube_context"))


def _setting(data: Mapping[str, Any], key: str, read: Callable[[object], str] = str) -> str | None:
    """Return a setting that is needed before any deploy has checked it."""
    try:
        return None if data.get(key) is None else read(data[key])
    except ValueError as error:
        raise ConnectorDataTypeError(f"{key}: {error}") from None


def _command_line() -> Mapping[str, Any]:
    """Return the arguments of `pyinfra` or `gpunode`. pyinfra gives a connector no data to expand a name."""
    context = click.get_current_context(silent=True)
    return context.params if context else {}


def _refuse_split(name: str, is_node: bool, target: str) -> None:
    """Refuse the first half of a selector, which would match more Nodes than the whole."""
    _, is_cut, rest = f",{target}".partition(f",{PREFIX}{name},")
    following = rest.partition(",")[0]
    if is_cut and not following.startswith("@") and (not is_node or re.search(r"[=!/ ]", following)):
        raise ClusterError(
            f"pyinfra splits a target at each comma, so it would take {following!r} for an SSH host. "
            f"Join the parts of a selector with {AND}, as in {PREFIX}{name}{AND}{following}"
        )


@cache  # pyinfra expands each name twice.
def _matching(api: Api, selector: str) -> list[str]:
    names = sorted(node["metadata"]["name"] for node in api.items("nodes", labelSelector=selector))
    if not names:
        logger.warning(f"No Node of the cluster at {api.context.address} matches {selector}")
    return names
