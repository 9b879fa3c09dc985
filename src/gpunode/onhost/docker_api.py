"""Asks a running dockerd, by the call behind `docker info`."""

import json
from typing import Any, Dict

from . import unix_http


def ask(path: str) -> Dict[str, Any]:
    try:
        pid, body = unix_http.get(path, "/info")
        info = json.loads(body.decode())
        handlers = {
            name: {
                "shim": runtime.get("runtimeType") or "io.containerd.runc.v2",
                "binary": runtime.get("path") or "",
                "systemd_cgroup": info["CgroupDriver"] == "systemd",
                "no_pivot": False,
            }
            for name, runtime in info["Runtimes"].items()
        }
        return {"pid": pid, "default": info["DefaultRuntime"], "handlers": handlers}
    except OSError as error:
        return {"error": error.strerror or str(error)}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {"error": "the answer is not Docker's"}
