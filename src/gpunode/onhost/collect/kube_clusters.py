"""Which clusters a host's Kubernetes tools reach, as its own kubectl finds them.

No kubeconfig leaves the host, and none of kubectl's messages does, since they may quote one.
"""

import base64
import hashlib
import json
import os
import re
import sys
from typing import Any, Dict, List, Optional, Tuple
from urllib.parse import urlsplit

from ..system.commands import Outcome, run
from . import kube_tools

SECONDS = 5
K3S_DATA = "/var/lib/rancher/k3s/data"
NO_KUBECONFIG = "no kubeconfig names a cluster"
USES_PLUGIN = "the cluster was not queried, because its credentials come from a plugin"
# Its arguments are a user, that user's groups, and a program.
_AS_USER = (
    "import os, sys; groups = list(map(int, sys.argv[2].split())); os.setgroups(groups); "
    "os.setgid(groups[0]); os.setuid(int(sys.argv[1])); os.chdir('/'); os.execv(sys.argv[3], sys.argv[3:])"
)
_NO_ANSWER = re.compile(r"(?i)refused|timeout|deadline exceeded|no such host|no route|unreachable")


def collect() -> List[Dict[str, Any]]:
    """Describe the tools of root and of the user behind sudo. What their shells export is unknown here."""
    tools = [
        (account, tool)
        for account in [kube_tools.this_account(), *kube_tools.behind_sudo(os.environ)]
        for tool in kube_tools.tools({}, account.home)
    ]
    if not any(tool.files for _, tool in tools):
        return []
    questions = [(tuple(tool.files), reader_of(account, tool)) for account, tool in tools]
    answers = {question: _ask(*question) for question in set(questions)}
    return [dict(describe(*pair), **answers[questions[at]]) for at, pair in enumerate(tools)]


def reader_of(account: kube_tools.Account, tool: kube_tools.Tool) -> Optional[kube_tools.Account]:
    """Return the account to read a kubeconfig as, or None for ours: it can send any file to any server."""
    is_servers = set(tool.files) <= set(kube_tools.SERVER_KUBECONFIGS.values())
    return None if is_servers or account.uid == os.geteuid() else account


def describe(account: kube_tools.Account, tool: kube_tools.Tool) -> Dict[str, Any]:
    return {
        "account": account.name,
        "tool": tool.name,
        "program": tool.program,
        "files": tool.files,
        "overrides": sorted(tool.overrides),
        "is_script": tool.name == kube_tools.KUBECTL and kube_tools.is_script(tool.program),
        "is_readable": all(kube_tools.can_read(account, file) for file in tool.files),
    }


def without_login(server: str) -> str:
    url = urlsplit(server)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


def fingerprint(certificates: bytes) -> str:
    return hashlib.sha256(b"".join(certificates.split())).hexdigest() if certificates else ""


def _kubectl() -> List[str]:
    """Return a kubectl command. k3s unpacks itself when run, so it is used only if already unpacked."""
    for directory in (K3S_DATA + "/current/bin", kube_tools.RKE2_PROGRAMS):
        if os.access(directory + "/kubectl", os.X_OK):
            return [directory + "/kubectl"]
    kubectl, k3s = (kube_tools.locate(name, {}) for name in ("kubectl", "k3s"))
    if kubectl and not kube_tools.is_script(kubectl) and not kube_tools.is_k3s(kubectl, k3s):
        return [kubectl]
    return [k3s, "kubectl"] if k3s and os.path.isdir(K3S_DATA) else []


def _ask(files: Tuple[str, ...], reader: Optional[kube_tools.Account] = None) -> Dict[str, Any]:
    if not files:
        return {"error": NO_KUBECONFIG}
    program = _kubectl()
    if not program:
        return {"error": "the host has no kubectl to read the kubeconfig with"}
    if reader:
        groups = " ".join(map(str, kube_tools.groups_of(reader)))
        program = [sys.executable, "-I", "-S", "-c", _AS_USER, str(reader.uid), groups, *program]

    def kubectl(*words: str) -> Outcome:
        # No cache can be written under that home.
        environment = {"KUBECONFIG": ":".join(files), "HOME": "/proc/0"}
        return run([*program, *words], 3 * SECONDS, environment=environment)

    def get(path: str) -> Outcome:
        return kubectl("get", "--raw", path, f"--request-timeout={SECONDS}s")

    view = kubectl("config", "view", "--minify", "--flatten", "--output=json")
    try:
        config = json.loads(view.output)
        cluster, name = config["clusters"][0]["cluster"], config["current-context"]
        found = {
            "context": name if len(name.split()) == 1 else "",
            "server": without_login(cluster["server"].split()[0]),
            "authority": fingerprint(base64.b64decode(cluster.get("certificate-authority-data", ""))),
        }
    except (ValueError, LookupError, TypeError):
        return {
            "error": NO_KUBECONFIG
            if "current-context must" in view.errors
            else "kubectl rejects the kubeconfig"
        }
    if any({"exec", "auth-provider"} & set(user.get("user") or ()) for user in config.get("users") or []):
        return dict(found, error=USES_PLUGIN)
    version = get("/version")
    if version.status is None or _NO_ANSWER.search(version.errors):
        return dict(found, error="the server does not answer", is_down=True)
    if version.status:
        return dict(found, error="the certificate or the credentials are not accepted")
    uid = _field(get("/api/v1/namespaces/kube-system"), "uid")
    return dict(found, version=_field(version, "gitVersion"), uid=uid)


def _field(answer: Outcome, key: str) -> str:
    found = re.search(rf'"{key}": ?"([\w.+-]{{1,64}})"', answer.output)
    return found.group(1) if found else ""
