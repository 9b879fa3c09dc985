"""Credentials that a kubeconfig leaves to a plugin, as EKS, GKE and AKS do.

The client's own handling waits for ever, logs what a plugin prints, and goes on anonymously if it fails.
It also spends an OIDC refresh token, which breaks a kubeconfig that is not then rewritten.
"""

import base64
import json
import os
import subprocess
from datetime import datetime, timezone
from typing import Any

from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import ClusterError

PLUGIN_SECONDS = 60


def resolve_user(context: Context) -> dict[str, Any]:
    """Return the kubeconfig's user, with a token or a certificate in place of any plugin."""
    user = dict(context.user)
    plugin, provider = user.pop("exec", None), user.pop("auth-provider", None)
    if provider:
        saved = provider.get("config", {})
        token = saved.get("id-token") or saved.get("access-token")
        if not token:
            raise ClusterError(
                f"the auth-provider in {context.user_file} has no token. Sign in with kubectl first"
            )
        return {**user, "token": token}
    if plugin and not (user.get("token") or user.get("tokenFile")):
        return {**user, **_ask_plugin(context, plugin)}
    return user


def expiry_of(token: str) -> str:
    """Return when the token expired, or "" unless it is an expired JWT."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        end = datetime.fromtimestamp(claims["exp"], timezone.utc)
    except (ValueError, LookupError, TypeError, OverflowError, OSError):
        return ""
    return f"{end:%Y-%m-%d %H:%M:%S} UTC" if end < datetime.now(timezone.utc) else ""


def _ask_plugin(context: Context, plugin: dict[str, Any]) -> dict[str, str]:
    subject = f"the credential plugin of the kubeconfig {context.user_file}"
    try:
        done = subprocess.run(
            [plugin["command"], *map(str, plugin.get("args") or [])],
            env=_environment(context, plugin),
            cwd=context.user_file.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PLUGIN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{subject} did not answer within {PLUGIN_SECONDS} s") from None
    except OSError as error:
        raise ClusterError(f"{subject} cannot be run: {error.strerror}") from None
    if done.returncode != 0:
        raise ClusterError(
            f"{subject} exited with status {done.returncode}. "
            "Run kubectl with this kubeconfig to see the plugin's error"
        )
    try:
        status = json.loads(done.stdout)["status"]
        if status.get("token"):
            return {"token": status["token"]}
        return {
            "client-certificate-data": base64.b64encode(status["clientCertificateData"].encode()).decode(),
            "client-key-data": base64.b64encode(status["clientKeyData"].encode()).decode(),
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ClusterError(f"{subject} printed neither a token nor a certificate") from None


def _environment(context: Context, plugin: dict[str, Any]) -> dict[str, str]:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = cluster = dict(context.cluster)
        for extension in cluster.pop("extensions", None) or []:
            if extension["name"] == "client.authentication.k8s.io/exec":
                cluster["config"] = extension["extension"]
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    added = {variable["name"]: str(variable["value"]) for variable in plugin.get("env") or []}
    return {**os.environ, **added, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)}
