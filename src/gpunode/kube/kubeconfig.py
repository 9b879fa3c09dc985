"""One context of one or more kubeconfig files, which merge as they do for kubectl.

An error here never quotes a file or passes on a parser's words, since any line may hold a credential.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpunode.kube.nodes import ClusterError

Section = dict[str, Any]
Documents = dict[Path, Section]

LOOPBACK = ("localhost", "127.0.0.1", "::1")
PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_MOST_NAMES = 8
_ADDRESS = re.compile(r"[\w.:%\[\]-]+", re.ASCII)


@dataclass(frozen=True)
class Context:
    name: str
    namespace: str
    file: Path  # The one that defines the cluster.
    user_file: Path
    address: str  # The server's host and port, which are safe to show.
    cluster: Section = field(repr=False)  # Its paths are absolute, as are the user's.
    user: Section = field(repr=False)
    sources: tuple[Path, ...] = ()  # All that were merged. A pod's own account has none.


class NoKubeconfigError(ClusterError):
    """No kubeconfig names a cluster. kubectl and Helm would try localhost:8080."""


def read_context(files: Sequence[Path], name: str | None, chooser: str, server: str = "") -> Context:
    """Read a context. The first file to define a name wins. `chooser` is the option that names a context."""
    documents = {file: _parse(file) for file in files}
    subject = f"the kubeconfig {':'.join(map(str, files))}"
    if not any(documents.values()):
        raise NoKubeconfigError(f"{':'.join(map(str, files))} is not a kubeconfig: it is empty")
    current = (document.get("current-context") for document in documents.values())
    name = name or next(filter(None, current), None)
    if not name or not isinstance(name, str):
        choices = _choices(documents, "context")
        raise NoKubeconfigError(f"{subject} has no current context. Choose one with {chooser}{choices}")
    _, context = _entry(documents, "context", name, subject, f". Check {chooser}")
    file, cluster = _entry(documents, "cluster", context.get("cluster"), subject)
    user_name = context.get("user")
    user_file, user = _entry(documents, "user", user_name, subject) if user_name else (file, {})
    cluster["server"] = server or cluster.get("server")
    namespace = str(context.get("namespace") or "default")
    address = _address(file, cluster["server"])
    return Context(name, namespace, file, user_file, address, cluster, user, tuple(files))


def _parse(file: Path) -> Section:
    from ruamel.yaml import YAML  # Slow to import, and most runs have no kubeconfig.
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import MarkedYAMLError

    class LastKeyWins(SafeConstructor):
        """As for kubectl. Otherwise two files that were joined by `cat` would lead to another cluster."""

        def check_mapping_key(self, *_: Any, **__: Any) -> bool:
            return True

    reader = YAML(typ="safe", pure=True)
    reader.Constructor, reader.allow_duplicate_keys = LastKeyWins, True
    try:
        # From a stream, the reader's warnings cannot quote a line.
        with file.open("rb") as stream:
            document = next(reader.load_all(stream), None)  # kubectl ignores all after a `---`.
    except OSError as error:
        raise ClusterError(f"cannot read the kubeconfig {file}: {error.strerror}") from None
    except Exception as error:  # A bad tag or date gives a ValueError, deep nesting a RecursionError.
        mark = error.problem_mark if isinstance(error, MarkedYAMLError) else None
        place = f" at line {mark.line + 1}" if mark else ""
        raise ClusterError(f"the kubeconfig {file} is not valid YAML{place}") from None
    if not isinstance(document, dict | None):
        raise ClusterError(f"{file} is not a kubeconfig: it holds no YAML mapping")
    return document or {}


def _entries(document: Section, kind: str) -> list[Section]:
    entries = document.get(f"{kind}s")
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _entry(
    documents: Documents, kind: str, name: object, subject: str, hint: str = ""
) -> tuple[Path, Section]:
    named = f" named {name!r}" if _is_safe_to_show(name) else " with the requested name"
    for file, document in documents.items():
        found = [entry.get(kind) for entry in _entries(document, kind) if entry.get("name") == name]
        if len(found) > 1:
            raise ClusterError(f"the kubeconfig {file} has more than one {kind}{named}")
        if found and isinstance(found[0], dict):
            section = found[0]
            paths = {key: str(file.parent / str(section[key])) for key in PATH_KEYS if section.get(key)}
            return file, section | paths
    raise ClusterError(f"{subject} has no {kind}{named}{hint}{_choices(documents, kind)}")


def _is_safe_to_show(name: object) -> bool:
    """Return whether a name is one word. A wrongly indented name swallows the lines below it."""
    return isinstance(name, str) and len(name.split()) == 1


def _choices(documents: Documents, kind: str) -> str:
    every = (entry.get("name") for document in documents.values() for entry in _entries(document, kind))
    names = sorted(set(map(str, filter(_is_safe_to_show, every))))
    more = ", …" if len(names) > _MOST_NAMES else ""
    return f" (the kubeconfig has {', '.join(names[:_MOST_NAMES])}{more})" if names else ""


def _address(file: Path, server: object) -> str:
    try:
        url = urlsplit(str(server))
        address = url.netloc.rpartition("@")[2]
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and _ADDRESS.fullmatch(address):
            return address
    except ValueError:
        pass
    raise ClusterError(f"the cluster's server in the kubeconfig {file} is not an http or https URL")
