from collections.abc import Iterator
from functools import partial

from gpunode.model.engines.microk8s import PREDEFINED_HANDLER, MicroK8s
from gpunode.model.host_state import HostState
from gpunode.rules.engines.handlers import set_and_activate
from gpunode.rules.preconditions import require_programs
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    for engine in host.engines_of(MicroK8s):
        # Every template has this handler, with or without a toolkit, so it matters only as the default.
        if engine.default_handler != PREDEFINED_HANDLER:
            continue
        binary, toolkit = engine.handlers.get(PREDEFINED_HANDLER), host.toolkit_of(engine)
        if binary is None or engine.locate(binary):
            continue
        if not (toolkit and engine.locate(toolkit.binary)):
            require_programs(host, "the toolkit's binaries")
            continue  # That is toolkit-not-installed.
        yield Fault(
            f'The default runtime of MicroK8s is "{PREDEFINED_HANDLER}", but its binary, '
            f"{binary or 'runc'}, is not a toolkit binary that containerd can find.",
            f"Point that runtime at {toolkit.binary}.",
            partial(set_and_activate, engine, {PREDEFINED_HANDLER: toolkit.binary}),
        )


RULE = Rule(
    id="microk8s-handler-broken",
    severity="error",
    meaning="The default runtime of MicroK8s is its built-in `nvidia-container-runtime`, which cannot find "
    "the toolkit.",
    breaks="No pod starts, with or without a GPU.",
    sign="`/var/snap/microk8s/current/args/containerd.toml` has `nvidia-container-runtime` as its default, "
    "and no such binary is on the snap's PATH.",
    remedy="Give that runtime the toolkit's full path in `containerd-template.toml`, and restart MicroK8s's "
    "containerd.",
    avoid="Editing `containerd.toml`, which is generated from the template at each start.",
    symptoms=('exec: "nvidia-container-runtime": executable file not found in $PATH',),
    hints=("microk8s",),
    fixed="yes",
    check=check,
    parts=("runtime",),
)
