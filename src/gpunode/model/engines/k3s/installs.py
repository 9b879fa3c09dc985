"""What to read of k3s or RKE2, and which of its units is the one in use."""

import fnmatch

from gpunode.model.engines.containerd.engine import IMPORTS
from gpunode.model.engines.k3s.imports import DIRECTORIES, OUR_DEFAULT, OUR_HANDLERS, OUR_SETTINGS
from gpunode.model.engines.k3s.options import config_files, usual_config, usual_data_dir, usual_registries
from gpunode.model.engines.k3s.template_content import HASHED_DIRECTORY
from gpunode.model.engines.k3s.template_edits import V2_TEMPLATE, V3_TEMPLATE
from gpunode.model.snapshot.model import Snapshot, Unit
from gpunode.model.snapshot.reads import Path, PrefetchHint, Reads
from gpunode.model.toolkit import install as toolkit

PROGRAMS = ("k3s", "rke2")
SOCKET = "/run/k3s/containerd/containerd.sock"  # Of k3s and of RKE2.
RENDERED = "config.toml"
_WANTS = "/etc/systemd/system/multi-user.target.wants"
_FLAGS = (
    "config",
    "c",
    "data-dir",
    "d",
    "default-runtime",
    "container-runtime-endpoint",
    "private-registry",
    "snapshotter",
    "flannel-backend",
    "kubelet-arg",  # Only the last: among all of them, one named `config` would pass for k3s's own.
    "docker",
    "disable-agent",
)


def containerd_directory(data_dir: str) -> str:
    return f"{data_dir}/agent/etc/containerd"


def _containerd_files(data_dir: str) -> tuple[Path, ...]:
    in_each = ("*.toml", OUR_HANDLERS, OUR_DEFAULT, OUR_SETTINGS)
    drop_ins = (f"{directory}/{name}" for directory in DIRECTORIES.values() for name in in_each)
    names = (RENDERED, V2_TEMPLATE, V3_TEMPLATE, *drop_ins)
    return tuple(("file", f"{containerd_directory(data_dir)}/{name}") for name in names)


def reads_of(
    program: str, units: tuple[str, ...], timed: tuple[str, ...], unshown: tuple[str, ...] = ()
) -> Reads:
    """Return what to collect. `timed` are the paths under the data-dir whose change times are wanted."""

    def data_paths(data_dir: str) -> tuple[Path, ...]:
        return (*_containerd_files(data_dir), *(("stamp", f"{data_dir}/{name}") for name in timed))

    config_variable, data_variable = f"{program.upper()}_CONFIG_FILE", f"{program.upper()}_DATA_DIR"
    return Reads(
        paths=(
            *config_files(usual_config(program)),
            *data_paths(usual_data_dir(program)),
            *(("stamp", f"{_WANTS}/{unit}") for unit in units),
            ("file", usual_registries(program)),
            ("socket", SOCKET),
        ),
        units=units,
        processes=rf"{program}([- ].*)?",
        flags=_FLAGS,
        unshown=unshown,
        variables=("PATH", config_variable, data_variable, *toolkit.CONFIG_VARIABLES),
        versions=(program,),
        prefetch=(
            PrefetchHint(rf"(?m)^(?:config|c|{config_variable})=(.+)$", config_files("{}")),
            PrefetchHint(
                rf"""(?m)(?:data-dir["']?[:=]|^d=|^{data_variable}=)\s*["']?(/[^"'#\r\n]*[^"'#\s,}}])""",
                data_paths("{}"),
            ),
            PrefetchHint(r"""private-registry["']?[:=]\s*["']?(/[^"'#\s,}]+)""", (("file", "{}"),)),
            PrefetchHint(HASHED_DIRECTORY, (("stamp", "{}"),)),
            IMPORTS,
            *toolkit.PREFETCH_HINTS,
        ),
    )


def units_of(snapshot: Snapshot, program: str) -> dict[str, Unit]:
    return {name: unit for name, unit in snapshot.units.items() if name.startswith(program)}


def competing_units_of(snapshot: Snapshot, program: str) -> dict[str, Unit]:
    """Return the units of RKE2 for k3s, and of k3s for RKE2. Both want the same socket."""
    (competitor,) = set(PROGRAMS) - {program}
    return units_of(snapshot, competitor)


def unit_in_use(snapshot: Snapshot, program: str, units: tuple[str, ...], is_named: bool) -> str | None:
    """Return the unit that is in use. RKE2's tarball brings both the server's unit and the agent's."""

    def rank(name: str) -> tuple[bool, ...]:
        unit = snapshot.units[name]
        is_wanted = unit.enabled or snapshot.change_times.get(f"{_WANTS}/{name}") is not None
        return unit.active == "active", unit.meant_to_run and is_wanted, unit.meant_to_run, is_wanted

    best = max(units_of(snapshot, program), key=lambda name: (rank(name), name == units[0]), default=None)
    if best:
        return best if any(rank(best)) or is_named or not snapshot.live else None
    usual = config_files(usual_config(program)) + _containerd_files(usual_data_dir(program))
    paths = (path for _, pattern in usual for path in fnmatch.filter(snapshot.files, pattern))
    has_files = not all(map(snapshot.is_absent, paths))
    return units[0] if not snapshot.live and (is_named or has_files) else None
