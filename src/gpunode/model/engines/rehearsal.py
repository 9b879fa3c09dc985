"""How a host can start a copy of each engine, to rehearse a restart."""

import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from gpunode.model import microk8s_template
from gpunode.model.engine import Engine
from gpunode.model.engines import microk8s
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.k0s import config as k0s_config
from gpunode.model.engines.k0s.engine import K0s
from gpunode.model.engines.k3s.installs import RENDERED
from gpunode.model.engines.k3s.state import K3sState
from gpunode.model.engines.microk8s import MicroK8s


@dataclass(frozen=True)
class Copy:
    files: list[str]  # The inputs that hold containerd's own settings.
    argv: list[str] = field(default_factory=list)  # For a containerd that hides its arguments.
    generated: list[str] = field(default_factory=list)  # What the real start would write anew.
    is_partial: bool = False  # The generated files lack the plan's change, so the copy may lack its handlers.
    template: dict[str, Any] = field(default_factory=dict)  # A file to fill in first.


def copy_of(engine: Engine) -> Copy | str:
    """Return how to start a copy of the engine, or a text that says why there can be none."""
    match engine:
        case Containerd():
            return Copy([path for path in engine.config_inputs if path != engine.program])
        case K3sState():
            return _of_k3s(engine)
        case K0s():
            return _of_k0s(engine)
        case MicroK8s():
            return _of_microk8s(engine)
    return Copy([])


def _unless_changed(engine: Engine, paths: list[str], copy: Copy) -> Copy | str:
    """Return the copy, or why not. It starts as the running containerd did, so `paths` must be unchanged."""
    if copy.is_partial and engine.live is None:
        return f"only {engine.title} itself can write its containerd's file, and it is not running"
    if changed := [path for path in engine.waiting_inputs if path in paths]:
        return f"{changed[0]} has changed, and only {engine.title} itself can tell what that does"
    return copy


def _of_k3s(engine: K3sState) -> Copy | str:
    rendered, root = engine.path(RENDERED), f"{engine.options.data_dir}/agent/containerd"
    argv = ["containerd", "-c", rendered, "-a", engine.socket, "--root", root]
    argv += ["--state", posixpath.dirname(engine.socket)]
    copy = Copy(engine.imports.inputs, argv, [rendered], is_partial=True)
    return _unless_changed(engine, [engine.template_path, engine.unit.program if engine.unit else ""], copy)


def _of_k0s(engine: K0s) -> Copy | str:
    program = engine.unit.program if engine.unit else ""
    if engine.is_managed and engine.dialect != 3:  # This k0s merges the drop-ins itself.
        copy = Copy([], generated=[k0s_config.ROOT, k0s_config.MERGED], is_partial=True)
        return _unless_changed(engine, [program, *engine.config_inputs], copy)
    is_rewritten = engine.is_managed and engine.how == "restart"
    copy = Copy(engine.config_inputs, generated=[k0s_config.ROOT] if is_rewritten else [])
    return _unless_changed(engine, [program], copy)


def _of_microk8s(engine: MicroK8s) -> Copy | str:
    snapshot, live = engine.snapshot, engine.live
    revision = posixpath.basename(snapshot.files[microk8s_template.SNAP_DATA].link or "current")
    values = {name: value.replace("current", revision) for name, value in microk8s_template.VALUES.items()}
    # These two depend on the host, so they are taken from the last start.
    if live and "runc" in live.handlers:
        values["RUNTIME_TYPE"] = live.handlers["runc"].shim
    if re.search(r"""(?m)^\s*snapshotter\s*=\s*["']native""", snapshot.text(microk8s.GENERATED) or ""):
        values["SNAPSHOTTER"] = "native"
    template = {"source": microk8s.TEMPLATE, "target": microk8s.GENERATED, "values": values}
    files = [path for path in engine.config_inputs if path not in (microk8s.FLAGS, microk8s.ENVIRONMENT)]
    copy = Copy(files, template=template if engine.generated else {})
    return _unless_changed(engine, [microk8s.FLAGS], copy)
