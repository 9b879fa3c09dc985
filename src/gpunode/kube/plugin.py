"""Running a credential plugin, as the kubeconfigs of EKS, GKE and AKS ask."""

import base64
import json
import math
import os
import re
import subprocess
from datetime import datetime
from typing import Any

from gpunode.kube.errors import one_line
from gpunode.kube.kubeconfig import Context, Section
from gpunode.kube.nodes import ClusterError

# With no terminal, nobody sees a plugin's prompt, so it would wait for ever.
PLUGIN_SECONDS = 60

_STDIN, _STDERR = 0, 2
_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")


def ask_plugin(context: Context, authority: bytes) -> tuple[str, bytes, bytes, float]:
    """Return the plugin's token, certificate and key, and the time at which they expire."""
    subject = f"the credential plugin of the kubeconfig {context.user_file}"
    try:
        output = _run(context, authority, subject)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ClusterError(f"the `exec` section of the kubeconfig {context.user_file} is malformed") from None
    try:
        status = json.loads(output)["status"]
        token, certificate, key = (
            (status.get(name) or "").strip() for name in ("token", "clientCertificateData", "clientKeyData")
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        token = certificate = key = ""
    if not (token or certificate):
        raise ClusterError(f"{subject} printed neither a token nor a certificate")
    try:
        return token, certificate.encode(), key.encode(), _seconds(status.get("expirationTimestamp"))
    except (ValueError, TypeError):
        raise ClusterError(f"{subject} printed an `expirationTimestamp` that is not a time") from None


def _run(context: Context, authority: bytes, subject: str) -> bytes:
    plugin = context.user["exec"]
    mode = plugin.get("interactiveMode") or "IfAvailable"
    if mode not in ("Never", "IfAvailable", "Always"):
        raise ClusterError(f"the `interactiveMode` of {subject} is not Never, IfAvailable or Always")
    is_interactive = mode != "Never" and os.isatty(_STDIN)
    if mode == "Always" and not is_interactive:
        raise ClusterError(f"{subject} has `interactiveMode: Always`, but standard input is not a terminal")
    spec: Section = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(context.cluster, authority)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    added = {variable["name"]: str(variable.get("value", "")) for variable in plugin.get("env") or []}
    command = plugin["command"]
    try:
        done = subprocess.run(
            [command, *map(str, plugin.get("args") or [])],
            cwd=context.user_file.parent,
            env={**os.environ, **added, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=None if os.isatty(_STDIN) or os.isatty(_STDERR) else PLUGIN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ClusterError(
            f"{subject} did not answer within {PLUGIN_SECONDS} s. If it waits for a login, "
            "run gpunode in a terminal"
        ) from None
    except OSError as error:
        # A command with blanks in it may hold its arguments, and so a secret.
        named = f" (`{command}`)" if len(command.split()) == 1 else ""
        hint = plugin.get("installHint") if isinstance(error, FileNotFoundError) else None
        advice = f". {one_line(hint, 2000)}" if hint else ""
        raise ClusterError(f"{subject}{named} cannot be run: {error.strerror}{advice}") from None
    if done.returncode != 0:
        raise ClusterError(f"{subject} exited with status {done.returncode}")
    return done.stdout


def _cluster_info(cluster: Section, authority: bytes) -> Section:
    info = {key: cluster[key] for key in _CLUSTER_KEYS if cluster.get(key)}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in cluster.get("extensions") or []:
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info


def _seconds(timestamp: Any) -> float:
    if not timestamp:
        return math.inf
    end = datetime.strptime(re.sub(r"\.\d+", "", timestamp), "%Y-%m-%dT%H:%M:%S%z")
    # Go writes the year 1 for a time that was never set.
    return end.timestamp() if end.year > 1 else math.inf
