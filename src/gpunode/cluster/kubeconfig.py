"""One context of one kubeconfig file.

An error here never quotes the file or passes on a parser's words, since any line may hold a credential.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError

from gpunode.cluster.nodes import ClusterError


@dataclass(frozen=True)
class Context:
    file: Path
    address: str
    """The server's host and port, which are safe to show."""
    cluster: dict[str, Any] = field(repr=False)
    user: dict[str, Any] = field(repr=False)


def read_context(kubeconfig: str, name: str | None) -> Context:
    file = Path(os.path.expanduser(kubeconfig)).absolute()
    document = _parse(file)
    name = name or document.get("current-context")
    if not name or not isinstance(name, str):
        raise ClusterError(f"the kubeconfig {file} has no current context: set gpu_kube_context")
    context = _entry(file, document, "context", name)
    cluster = _entry(file, document, "cluster", context.get("cluster"))
    user = _entry(file, document, "user", context["user"]) if context.get("user") else {}
    if user.get("as"):
        # The client ignores the key, and would act with more rights than the file means to give.
        raise ClusterError(f"the kubeconfig {file} impersonates a user with `as`, which is not supported")
    return Context(file, _address(file, cluster.get("server")), cluster, user)


def _parse(file: Path) -> dict[str, Any]:
    reader = YAML(typ="safe", pure=True)
    reader.allow_duplicate_keys = True
    try:
        # From a stream, the reader's warnings cannot quote a line.
        with file.open("rb") as stream:
            document = reader.load(stream)
    except OSError as error:
        raise ClusterError(f"cannot read the kubeconfig {file}: {error.strerror}") from None
    except Exception as error:  # A bad tag or date gives a ValueError, deep nesting a RecursionError.
        mark = error.problem_mark if isinstance(error, MarkedYAMLError) else None
        place = f" at line {mark.line + 1}" if mark else ""
        raise ClusterError(f"the kubeconfig {file} is not valid YAML{place}") from None
    if not isinstance(document, dict):
        raise ClusterError(f"{file} is not a kubeconfig: it holds no YAML mapping")
    return document


def _entry(file: Path, document: dict[str, Any], kind: str, name: object) -> dict[str, Any]:
    entries = document.get(f"{kind}s")
    for entry in entries if isinstance(entries, list) else []:
        if isinstance(entry, dict) and entry.get("name") == name and isinstance(entry.get(kind), dict):
            return dict(entry[kind])
    # With a slip of indentation, a name swallows the lines below it.
    named = f" named {name!r}" if isinstance(name, str) and len(name.split()) == 1 else " of the name in use"
    raise ClusterError(f"the kubeconfig {file} has no {kind}{named}")


def _address(file: Path, server: object) -> str:
    try:
        url = urlsplit(str(server))
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in url.netloc:
            return url.netloc.rpartition("@")[2]
    except ValueError:
        pass
    raise ClusterError(f"the kubeconfig {file} gives no http or https URL as the cluster's server")
