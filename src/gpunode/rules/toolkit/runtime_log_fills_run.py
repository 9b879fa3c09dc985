import shlex
from collections.abc import Iterator
from functools import partial

from packaging.version import Version

from gpunode.model.access.toolkit_use import ToolkitUse, uses
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.toolkit_install import RuntimeLogs
from gpunode.model.toolkit_keys import LOG_LEVEL
from gpunode.rules.rule import Fault, Rule
from gpunode.rules.toolkit.helpers import install_of

# At `info`, these write their whole configuration at every call. Earlier ones write one line.
NOISY_AT_INFO = (Version("1.13.0rc1"), Version("1.16.0rc2"))
MIB = 1 << 20
MUCH_BYTES, MUCH_SHARE, FULL_SHARE = 256 * MIB, 0.05, 0.02
LOWER = "Set log-level to warning."
ALMOST_FULL = "`/run` is full or nearly full. Once it is full, no container of any kind can be created."


def _logs_every_call(use: ToolkitUse, has_grown: bool) -> bool:
    level, version = str(use.toolkit.value(LOG_LEVEL) or "info").lower(), use.toolkit.version
    if level != "info":
        return level in ("debug", "trace")
    if version is None:
        return has_grown
    return version < NOISY_AT_INFO[1] and (has_grown or version >= NOISY_AT_INFO[0])


def _cause(use: ToolkitUse) -> str:
    return f"{use.stated(LOG_LEVEL)}, so toolkit {use.toolkit.version or use.toolkit.binary} logs every exec."


def _grown(logs: RuntimeLogs, noisy: list[ToolkitUse]) -> Iterator[Fault]:
    evidence = (
        f"The toolkit's log.json files use {logs.size // MIB} MiB of /run, for {logs.count} "
        f"container{'' if logs.count == 1 else 's'}. /run has {logs.run_free // MIB} MiB left."
    )
    # Deeper down are the containers' own files.
    empty = (
        f"To free the space, run `find {shlex.join(logs.directories)} -mindepth 3 -maxdepth 3 -name log.json "
        "-size +1M -exec truncate -s 0 {} +` yourself, because that cannot be undone."
    )
    is_full = logs.run_free < logs.run_size * FULL_SHARE
    for use in noisy:
        fix = partial(use.set, {LOG_LEVEL: "warning"})
        on_request = not is_full and str(use.toolkit.value(LOG_LEVEL) or "info").lower() != "info"
        fault = Fault(
            f"{evidence} {_cause(use)}",
            f"{LOWER} That does not shrink the existing logs. {empty}",
            fix,
            on_request=on_request,
        )
        yield fault.rated("error", ALMOST_FULL, when=is_full)
    if not noisy:
        yield Fault(evidence, empty).rated("error", ALMOST_FULL, when=is_full)


def check(host: HostState) -> Iterator[Fault]:
    logs = install_of(host).runtime_logs
    if logs and logs.size < min(MUCH_BYTES, logs.run_size * MUCH_SHARE):
        logs = None
    on_containerd = [use for use in uses(host) if any(not isinstance(engine, Crio) for engine in use.engines)]
    noisy = [use for use in on_containerd if _logs_every_call(use, has_grown=logs is not None)]
    if logs:
        yield from _grown(logs, noisy)
        return
    for use in noisy:
        fix = partial(use.set, {LOG_LEVEL: "warning"})
        breaks = (
            "Nothing fails yet. Over time the logs can fill `/run`, and then no container can be created."
        )
        # Somebody may be reading that log just now.
        yield Fault(_cause(use), LOWER, fix, "advice", on_request=True, breaks=breaks)


RULE = Rule(
    id="runtime-log-fills-run",
    severity="warning",
    meaning="The toolkit logs every exec into `/run`, so probes and health checks slowly fill it.",
    breaks="Once `/run` is full, no container of any kind can be created.",
    sign="`df /run` is near 100%, and `du -sh /run/containerd/*.task/*/*/log.json` shows large files.",
    remedy="Lower `log-level` in the `config.toml` that is in use, and empty the logs. From toolkit 1.16 "
    "on, the level `info` logs little.",
    avoid="Deleting directories under `/run/containerd`: they hold running containers' state and files.",
    symptoms=("/run/*/log.json: no space left on device",),
    vague_symptoms=("/run/*containerd/*: no space left on device",),
    fixed="lowers the level once the logs are large; if someone raised the level, only on request until "
    "`/run` is full",
    needs="host",
    explains=("container-without-gpu",),
    check=check,
    parts=("toolkit",),
)
