"""The options that say what a command runs on: a pyinfra target, a tree of files, or a snapshot."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import click

from gpunode.cli.saved_hosts import saved_sessions
from gpunode.errors import HostError
from gpunode.fleet.job import Job
from gpunode.fleet.session import Session, settings_from
from gpunode.report.progress import ProgressCounter
from gpunode.report.render import meter as progress
from gpunode.transport.offline import TreeTransport

T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., Any])

DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
root_option = click.option("--root", type=DIRECTORY, help="Work on this tree of files in place of a TARGET.")
snapshot_option = click.option(
    "--snapshot",
    type=Path,
    multiple=True,
    metavar="PATH...",
    help="Read these snapshots, or directories of them, in place of a TARGET.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, expose_value=False, help="Print one JSON document."
)


class TakesSnapshots(click.Command):
    """Lets `--snapshot *.json` work, though click gives an option a fixed number of values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] == ["--snapshot"] and not word.startswith("-"):
                spread.append("--snapshot")
            spread.append(word)
        return super().parse_args(ctx, spread)


def target_options(command: Command) -> Command:
    options = [
        click.argument("target", required=False),
        click.option(
            "--limit", multiple=True, metavar="PATTERN", help="Only this group, or hosts like this."
        ),
        click.option("--data", multiple=True, metavar="KEY=VALUE", help="A setting, such as gpu_count=8."),
        click.option("--sudo", is_flag=True, help="Become root with sudo."),
        click.option("--user", help="The SSH user."),
        click.option("--port", type=int, help="The SSH port."),
        click.option("--key", help="The SSH private key's file."),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


class Hosts(Protocol):
    @property
    def names(self) -> list[str]: ...

    def each(self, job: Callable[[Session], T]) -> dict[str, T | HostError]: ...

    def showing(self, counter: ProgressCounter) -> contextlib.AbstractContextManager[None]: ...

    def run_all(self, do: Callable[[Job], None], jobs: Sequence[Job]) -> None: ...

    def address(self, name: str) -> str: ...


@dataclass
class OfflineHosts:
    sessions: Mapping[str, Session | HostError]

    @property
    def names(self) -> list[str]:
        return list(self.sessions)

    def each(self, job: Callable[[Session], T]) -> dict[str, T | HostError]:
        results: dict[str, T | HostError] = {}
        counter = ProgressCounter("judging", len(self.sessions))
        meter = progress.Meter(counter)
        for name, session in self.sessions.items():
            try:
                results[name] = session if isinstance(session, HostError) else job(session)
            except HostError as error:
                results[name] = error
            counter.done += 1
            if counter.done < counter.total:
                meter.tick()
        progress.erase()
        return results

    def showing(self, counter: ProgressCounter) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()  # A tree of files is changed at once.

    def run_all(self, do: Callable[[Job], None], jobs: Sequence[Job]) -> None:
        for job in jobs:
            do(job)

    def address(self, name: str) -> str:
        return ""


def _value(text: str) -> Any:
    """As pyinfra reads `--data`: a boolean, else JSON, else the text."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


@dataclass(frozen=True)
class Source:
    target: str | None
    limit: tuple[str, ...]
    data: tuple[str, ...]
    sudo: bool
    user: str | None
    port: int | None
    key: str | None
    root: Path | None = None
    snapshot: tuple[Path, ...] = ()

    def _data(self) -> dict[str, Any]:
        if bad := [place for place, pair in enumerate(self.data, 1) if "=" not in pair]:
            # Not quoted, since it may be a password.
            raise click.UsageError(f"--data takes KEY=VALUE, and number {bad[0]} has no =")
        data = {key: _value(value) for key, _, value in (pair.partition("=") for pair in self.data)}
        login = {"_sudo": self.sudo, "ssh_user": self.user, "ssh_port": self.port, "ssh_key": self.key}
        return data | {key: value for key, value in login.items() if value}

    @contextlib.contextmanager
    def open(self) -> Iterator[Hosts]:
        if sum(given is not None for given in (self.target, self.root, self.snapshot or None)) != 1:
            raise click.UsageError(
                "give one TARGET (inventory.py, host1,host2 or @local), or one option in its place"
            )
        if self.limit and self.target is None:
            raise click.UsageError("--limit goes with a TARGET")
        data = self._data()
        if self.root:
            session = Session(str(self.root), TreeTransport(self.root), settings_from(data))
            yield OfflineHosts({session.name: session})
        elif self.snapshot:
            yield OfflineHosts(saved_sessions(self.snapshot, settings_from(data)))
        else:
            # Imported late: pyinfra takes half a second to load.
            from gpunode.fleet.open import fleet

            with fleet(str(self.target), self.limit, data) as hosts:
                yield hosts
