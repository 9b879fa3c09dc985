from collections.abc import Iterator

from gpunode.errors import BadFileError, LimitError
from gpunode.model.node import HostState
from gpunode.rules.rule import Fault, NotCheckedError, Rule


def check(host: HostState) -> Iterator[Fault]:
    bad = [one for one in host.file_problems if isinstance(one, BadFileError)]
    for problem in dict.fromkeys(str(one) for one in bad if not isinstance(one, LimitError)):
        yield Fault(
            problem,
            "Fix the file by hand and run again. Until then, gpunode changes nothing that rests on it.",
        )
    if unread := dict.fromkeys(one.clause for one in bad if isinstance(one, LimitError)):
        raise NotCheckedError("; ".join(unread))


RULE = Rule(
    id="config-file-invalid",
    severity="error",
    meaning="A file that an engine or the toolkit reads does not parse. It is left alone.",
    breaks="What reads the file fails at its next start: the engine, or every container on the toolkit.",
    sign="`containerd config dump`, `dockerd --validate` or `nvidia-ctk config` fails and names the place.",
    remedy="Fix that line by hand.",
    avoid="Replacing the file with a default one, "
    "which loses its registries, data directory and cgroup driver.",
    symptoms=(
        "unable to configure the Docker daemon with file*invalid character",
        "unable to configure the Docker daemon with file*unexpected EOF",
        "unable to decode configuration /etc/crio",
        "failed to load TOML*/etc/containerd",
    ),
    vague_symptoms=("failed to load TOML",),
    fixed="no",
    check=check,
    parts=("toolkit", "runtime"),
)
