from collections.abc import Iterator

from gpunode.errors import LimitError, UnreadableFileError
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    errors, settings = host.file_problems, host.settings
    for evidence in dict.fromkeys(str(error) for error in errors if isinstance(error, UnreadableFileError)):
        yield Fault(evidence, "Make that path a readable file, and then run gpunode again.")
    has_values = settings.device_list_strategy or settings.toolkit_config or settings.containerd_config
    if settings.default_runtime is not None or has_values:
        for clause in dict.fromkeys(error.clause for error in errors if isinstance(error, LimitError)):
            yield Fault(
                f"Your gpu_ settings cannot be checked or applied in full, because {clause}.",
                "Make the file smaller, or make the change by hand.",
                severity="warning",
                breaks="Nothing that gpunode can see. The file may well be valid.",
            )


RULE = Rule(
    id="config-file-unreadable",
    severity="error",
    meaning="A config file exists but cannot be read, so the checks that need it did not run.",
    breaks="gpunode cannot find faults in this file.",
    sign="`sudo cat FILE` fails, or the run was made without root.",
    remedy="Run with `_sudo`, or make the path a readable file.",
    avoid="Making the file readable to everyone: an engine's files can hold registry passwords.",
    check=check,
    parts=("toolkit", "runtime"),
)
