"""Has each engine start test containers, and collects what the probe saw in them."""

import contextlib
import json
import socket
from functools import partial
from typing import Any, Callable, Dict, Iterable, List

from ..engines import apis
from ..engines.unix_grpc import Refused
from ..failure import Failure, describe
from ..gpu.driver import probe_answer
from ..redact.masking import scrub
from ..system import parallel
from . import containerd_check, crio_check, directories, docker_check, podman_check
from .container_bundle import PYTHON, SECONDS, Bundle, python_files

Request = Dict[str, Any]
Check = Dict[str, Any]

# By the API that an address begins with. Each has `run` and `remove`.
STARTERS: Dict[str, Any] = {"crio": crio_check, "docker": docker_check, podman_check.API: podman_check}


def check_all(requests: List[Request], probe: str) -> List[Check]:
    """Return, for each request, what was tried and one of `skipped`, `error` and `inside`."""
    engines = {address: _ask(address) for address in {request["socket"] for request in requests}}
    checks = [_described(request, engines[request["socket"]]) for request in requests]
    keys = [
        json.dumps([request["socket"], *(check[key] for key in ("handler", "by", "devices", "annotation"))])
        for request, check in zip(requests, checks)
    ]
    # Two requests can be the same container, as when the default handler is the one that the other names.
    due = {key: check for key, check in zip(keys, checks) if "skipped" not in check and "error" not in check}
    _remove_abandoned(engines)
    outcomes = dict(zip(due, _run_all(list(due.values()), engines, probe)))
    if None in outcomes.values():
        _remove_abandoned(engines)
    killed = {"skipped": "the process that ran the test container was killed"}
    return [
        dict(check, **(outcomes[key] or killed)) if key in due else check for key, check in zip(keys, checks)
    ]


def remove_abandoned(addresses: Iterable[str]) -> None:
    """Remove the test containers that stayed behind when these engines died under them."""
    _remove_abandoned({address: _ask(address) for address in addresses})


def _starter(address: str) -> Any:
    return STARTERS.get(address.partition(":")[0], containerd_check)


def _ask(address: str) -> Dict[str, Any]:
    if _starter(address) is podman_check:
        return {"default": "", "handlers": {"": {"binary": address.partition(":")[2]}}}
    return apis.ask(address)


def _described(request: Request, engine: Dict[str, Any]) -> Check:
    if "error" in engine:
        return dict(request, skipped=f"{request['unit']} does not answer: {engine['error']}")
    name = request["handler"] or engine["default"]
    check = dict(request, handler=name, is_default=not request["handler"])
    if name not in engine["handlers"]:
        return dict(check, error=f'no runtime for "{name}" is configured')
    return dict(check, binary=engine["handlers"][name]["binary"])


def _run_all(checks: List[Check], engines: Dict[str, Dict[str, Any]], probe: str) -> List[Any]:
    bundles: List[Bundle] = []
    try:
        python = python_files() if checks else []
        for check in checks:
            bundles.append(Bundle(directories.make(), check, python))
        return parallel.results(
            [partial(_run, bundle, engines[bundle.request["socket"]], probe) for bundle in bundles]
        )
    except (Failure, OSError, ImportError) as error:
        return [_not_prepared(error)] * len(checks)
    finally:
        for bundle in bundles:
            directories.clear(bundle.directory)


def _not_prepared(error: Exception) -> Check:
    return {"skipped": "the test container could not be prepared: " + scrub(describe(error))}


def _run(bundle: Bundle, engine: Dict[str, Any], probe: str) -> Check:
    address, result = bundle.request["socket"], {"binary": bundle.request["binary"]}
    try:
        bundle.write(probe)
        output = _starter(address).run(bundle, engine, bundle.request["handler"], result)
    except Refused as error:
        output = str(error)
    except socket.timeout:
        output = f"it gave no answer in {SECONDS} seconds"
    except Exception as error:
        return _not_prepared(error)
    finally:
        _remove(address, engine, bundle.name.__eq__)
        directories.clear(bundle.directory)
    answer = probe_answer(output)
    if answer:
        return dict(result, inside=answer)
    if f"exec {PYTHON}: permission denied" in output:  # Debian's SELinux policy, unlike the RHEL family's.
        return {"skipped": f"a security policy does not let the test container run the host's {PYTHON}"}
    return dict(
        result, error=scrub("\n".join(output.strip().splitlines()[-5:])) or "it exited with no output"
    )


def _remove(address: str, engine: Dict[str, Any], is_wanted: Callable[[str], bool]) -> None:
    # An engine that fails now is asked again after a rollback, and by the next run.
    with contextlib.suppress(Refused, Failure, OSError):
        _starter(address).remove(address, engine, is_wanted)


def _remove_abandoned(engines: Dict[str, Dict[str, Any]]) -> None:
    for address, engine in engines.items():
        if "error" not in engine:
            _remove(address, engine, directories.is_abandoned)
    directories.clear_abandoned()
