from collections.abc import Iterator
from functools import partial

from gpunode.formats.toml import Key
from gpunode.model import kind
from gpunode.model.containerd_keys import keys, spelling
from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.engines.k3s.state import K3sState
from gpunode.model.host_state import HostState
from gpunode.model.own_config.difference import RULE_ID, Difference, is_in_use, named, target_of
from gpunode.onhost.redact.masking import PLACEHOLDER
from gpunode.rules.rule import Fault, NotCheckedError, Rule


def _refuse(reason: str) -> list[Edit]:
    raise NoSafeFixError(reason)


def _in_files(difference: Difference) -> Iterator[Fault]:
    name, lacking, gone = difference.now.engine.title, difference.lacking, difference.left_over
    left_over = (
        f"An earlier run set {named(gone)} in {name} from gpu_containerd_config, but gpu_containerd_config "
        "no longer includes that."
    )
    if lacking:
        evidence = f"gpu_containerd_config sets {named(lacking)}, but the files of {name} do not match."
        also = f" {left_over}" if gone else ""
        yield Fault(evidence + also, f"Write those settings, and restart {name}.", difference.edits)
    elif gone:
        yield Fault(
            left_over,
            "Remove those settings. To keep them, run with the inventory that has them.",
            difference.edits,
            severity="warning",
            breaks="Nothing now. After the next apply, containerd runs without those settings.",
        )
    else:
        yield from _unloaded(difference)
    for reason, refused in difference.refused.items():
        evidence = f"gpu_containerd_config sets {named(refused)}, but that cannot be applied to {name}."
        yield Fault(evidence, reason, partial(_refuse, reason))


def _is_among(key: Key, names: list[str]) -> bool:
    """Return whether a rehearsal names the key, or a table of it, in either spelling."""
    forms = {".".join(form) for form in (key, key[2:], keys.in_version_2(key) or key) if form}
    return any(f"{form}.".startswith(f"{name}.") for form in forms for name in names)


def _unloaded(difference: Difference) -> Iterator[Fault]:
    """Yield a fault if someone else has written a wanted value since the daemon started."""
    engine = difference.now.engine
    waiting = engine.waiting_inputs if engine.live and difference.spots else []
    newer = {
        key: spot for key, spots in difference.spots.items() for spot in spots if spot.file.path in waiting
    }
    rehearsal, rehearsals = engine.rehearsal, engine.snapshot.rehearsals
    hidden = [name for names in rehearsal.unconfirmed.values() for name in names]
    sure = [key for key in newer if _is_among(key, rehearsal.settings)]
    if isinstance(engine, K3sState):  # Its last rendering shows what it has of the template.
        for key in [key for key, spot in newer.items() if spot.file.path == engine.template_path]:
            spot = newer.pop(key)
            is_rendered = spelling.matches(engine.rendered.values.get(spot.key), spot.key, spot.value)
            sure += [] if is_rendered else [key]
    # Asking for the restart is what gets it rehearsed, which then tells.
    is_open = rehearsals is None or rehearsal.error is not None
    doubt = "" if sure else ". The daemon does not show whether it has loaded them"
    if unloaded := sure or [key for key in newer if is_open or _is_among(key, hidden)]:
        yield Fault(
            f"The files of {engine.title} set {named(unloaded)} as gpu_containerd_config asks, "
            f"but they changed after it started{doubt}.",
            f"Restart {engine.unit_name}.",
            difference.restart,
        ).rated("warning", "The running daemon may not have those settings.", when=not sure)


def check(host: HostState) -> Iterator[Fault]:
    if not is_in_use(host.snapshot, host.settings):
        return
    wanted = host.settings.containerd_config
    targets = list(filter(None, map(target_of, host.engines)))
    for target in targets:
        difference = Difference(target)
        spots = (spot for spots in difference.unset.values() for spot in spots)
        if host.snapshot.is_saved and any(PLACEHOLDER.search(str(spot.seen)) for spot in spots):
            raise NotCheckedError("a saved snapshot does not hold masked values, so they cannot be compared")
        yield from _in_files(difference)
    if wanted and not targets and host.file_problems:
        raise NotCheckedError("an engine's files could not be read")
    if wanted and not targets and not any(node.snapshot for node in kind.nodes(host)):
        yield Fault(
            "gpu_containerd_config is set, but no containerd runs pods on this host, so it is not used here.",
            "If that is intended, remove gpu_containerd_config from the settings of this host.",
            severity="advice",
            breaks="Nothing. Docker, CRI-O and Podman take none of these settings.",
        )


RULE = Rule(
    id=RULE_ID,
    severity="error",
    meaning="containerd's settings differ from `gpu_containerd_config`.",
    breaks="containerd runs without the settings that you asked for.",
    sign="`gpunode plan` shows the lines that differ. Lines that gpunode wrote end in "
    "`# gpu_containerd_config`.",
    remedy="Run `gpunode apply`, or change `gpu_containerd_config`.",
    avoid="Applying without the inventory, which takes those settings off the host.",
    fixed="yes",
    check=check,
    needs_gpu=False,
    parts=("runtime",),
)
