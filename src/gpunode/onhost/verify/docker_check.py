"""Runs a test container under Docker, by the calls behind `docker import` and `docker run`."""

import contextlib
import json
from typing import Any, Callable, Dict, Optional

from ..engines import unix_http
from ..engines.unix_grpc import Refused
from ..failure import Failure
from .container_bundle import COMMAND, SECONDS, Bundle
from .directories import PREFIX

FORBIDDEN = 403


def run(bundle: Bundle, engine: Dict[str, Any], name: str, result: Dict[str, Any]) -> str:
    """Run the test container, and return what it printed."""
    try:
        # An archive with no file in it. The label keeps this image apart from any other such.
        resource = f"/images/create?fromSrc=-&repo={bundle.name}&changes=LABEL%20gpunode%3D{bundle.name}"
        _ask(engine, "POST", resource, bytes(1024), "x-tar")
        _ask(engine, "GET", f"/images/{bundle.name}/json")
    except Refused as error:
        raise Failure(f"Docker did not import its image: {error}") from None
    _ask(engine, "POST", "/containers/create?name=" + bundle.name, json.dumps(_config(bundle)).encode())
    container = "/containers/" + bundle.name
    _ask(engine, "POST", container + "/start")
    _ask(engine, "POST", container + "/wait")
    log, output = _ask(engine, "GET", container + "/logs?stdout=1&stderr=1"), b""
    while log:  # Each piece has a head of eight bytes, which ends in its length.
        end = 8 + int.from_bytes(log[4:8], "big")
        output, log = output + log[8:end], log[end:]
    return output.decode("utf-8", "replace")


def _config(bundle: Bundle) -> Dict[str, Any]:
    requests: Dict[str, Any] = {
        "gpus": [{"Count": -1, "Capabilities": [["gpu"]]}],
        "cdi": [{"Driver": "cdi", "DeviceIDs": bundle.cdi_devices}],
    }
    return {
        "Image": bundle.name,
        "Cmd": COMMAND,
        "Env": bundle.variables,
        "HostConfig": {
            "Runtime": bundle.request["handler"],
            "DeviceRequests": requests.get(bundle.request["by"]),
            "Binds": ["{}:{}:ro".format(*mount) for mount in bundle.mounts],
            "CapDrop": ["ALL"],
            "CapAdd": bundle.capabilities,
            "SecurityOpt": ["no-new-privileges", "label=disable"],
            "NetworkMode": "none",
            # The host's own log driver may send the output elsewhere, and keep none to read.
            "LogConfig": {"Type": "json-file"},
        },
    }


def remove(address: str, engine: Dict[str, Any], is_wanted: Callable[[str], bool]) -> None:
    containers = json.loads(_ask(engine, "GET", "/containers/json?all=1&" + _only("name", PREFIX)).decode())
    images = json.loads(_ask(engine, "GET", "/images/json?" + _only("reference", PREFIX + "*")).decode())
    found = [("containers", name.lstrip("/")) for entry in containers for name in entry["Names"]]
    found += [("images", tag.partition(":")[0]) for image in images for tag in image["RepoTags"] or []]
    for kind, name in found:
        if is_wanted(name):
            with contextlib.suppress(Refused):  # Another run may be doing the same.
                _ask(engine, "DELETE", f"/{kind}/{name}?force=1")


def _only(key: str, value: str) -> str:
    import urllib.parse

    return urllib.parse.urlencode({"filters": json.dumps({key: [value]})})


def _ask(
    engine: Dict[str, Any], method: str, resource: str, body: Optional[bytes] = None, kind: str = "json"
) -> bytes:
    reply = unix_http.request(engine["facts"]["socket"], method, resource, SECONDS, body, kind)
    if reply.status < 400:
        return reply.body
    text = reply.body.decode("utf-8", "replace")
    with contextlib.suppress(ValueError, LookupError, TypeError):
        text = json.loads(text)["message"]
    if reply.status == FORBIDDEN:
        raise Failure("Docker does not allow it: " + text)
    raise Refused(text)
