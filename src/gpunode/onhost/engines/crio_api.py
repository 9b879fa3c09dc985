"""Queries a running CRI-O with the call behind `crio status config`."""

import json
import re
from typing import Any, Dict

from . import cri, unix_http

RUNTIME = "crio.runtime"
HANDLER = RUNTIME + ".runtimes."
HANDLER_TABLE = re.compile(re.escape(HANDLER) + r'(?:[^".]+|"[^"]+")')


def ask(path: str) -> Dict[str, Any]:
    """Return the live handlers, or `error`. The rest stays on the host: its `*_env` may hold secrets."""
    try:
        pid, body = unix_http.get(path, "/config")
        found = tables(body.decode())
        runtime = found[RUNTIME]
        entries = {name[len(HANDLER) :]: found[name] for name in filter(HANDLER_TABLE.fullmatch, found)}
        handlers = {name.strip('"'): _handler(entry, runtime) for name, entry in entries.items()}
        facts = {
            "version": cri.runtime_version(path),
            "reloaded": any(_was_reloaded(entry, runtime) for entry in entries.values()),
        }
        return {"pid": pid, "default": runtime["default_runtime"], "handlers": handlers, "facts": facts}
    except OSError as error:
        return {"error": error.strerror or str(error)}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {"error": "the answer does not come from CRI-O"}


def tables(text: str) -> Dict[str, Dict[str, Any]]:
    """Parse CRI-O's own TOML, which has each value on one line, and those that matter spelled as JSON."""
    found: Dict[str, Dict[str, Any]] = {}
    table: Dict[str, Any] = {}
    for line in map(str.strip, text.split("\n")):
        if line.startswith("["):
            table = found.setdefault(line.strip("[]"), {})
            continue
        key, _, value = line.partition("=")
        try:
            table[key.strip()] = json.loads(value)
        except ValueError:
            continue
    return found


def _handler(entry: Dict[str, Any], runtime: Dict[str, Any]) -> Dict[str, Any]:
    paths = [pair[len("PATH=") :] for pair in entry.get("monitor_env", []) if pair.startswith("PATH=")]
    return {
        "shim": entry.get("runtime_type") or "oci",
        "binary": entry["runtime_path"],
        "systemd_cgroup": runtime["cgroup_manager"] == "systemd",
        "no_pivot": runtime.get("no_pivot") is True,
        # A runtime gets `monitor_env`, not the daemon's environment.
        "environment": {"PATH": paths[-1]} if paths else {},
    }


def _was_reloaded(entry: Dict[str, Any], runtime: Dict[str, Any]) -> bool:
    """Return whether a handler lacks the keys that a start fills in and a SIGHUP reload leaves empty."""
    filled = ["monitor_path", *(["monitor_cgroup"] if runtime["cgroup_manager"] == "systemd" else [])]
    return entry.get("runtime_type", "") in ("", "oci") and not all(map(entry.get, filled))
