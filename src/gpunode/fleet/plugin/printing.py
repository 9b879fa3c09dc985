"""The printing of reports in a `pyinfra` run, where those of all hosts wait to be shown together."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

import click
import pyinfra
from pyinfra import logger
from pyinfra.api import BaseStateCallback, State
from pyinfra.api.output import format_text
from pyinfra.context import ctx_state

from gpunode.formats.terminal import printable
from gpunode.report.model import HostReport
from gpunode.report.progress import ProgressCounter
from gpunode.report.render import run, terminal, text
from gpunode.report.render.meter import Meter
from gpunode.report.style import Style, View, source_arguments

# The flags of `gpunode`, with the names that pyinfra has for the same.
_FLAGS = {
    "--limit": "limit",
    "--data": "data",
    "--sudo": "sudo",
    "--user": "ssh_user",
    "--port": "ssh_port",
    "--key": "ssh_key",
}

_printers: WeakKeyDictionary[State, "LogPrinter"] = WeakKeyDictionary()


class LogPrinter:
    """Prints through pyinfra's log."""

    def __init__(self, state: State) -> None:
        self._hosts = {host.name: host for host in state.inventory}
        self._places = {name: place for place, name in enumerate(self._hosts)}
        self._backlog = run.Backlog()
        self._style = Style(verbose=state.print_noop_info)

    def progress(self, line: str) -> None:
        logger.info(printable(line))

    def log(self, name: str, line: str) -> None:
        self._hosts[name].log(printable(line))

    def show(self, report: HostReport) -> None:
        self._write(run.midway(report, self._style))

    def add(self, report: HostReport, view: View) -> None:
        self._backlog.add(report, view)
        if not pyinfra.is_cli:  # Nothing tells a program of the user's when all its hosts are planned.
            self.flush()

    def meter(self, counter: ProgressCounter) -> Meter:
        return Meter(counter, self.progress)

    def flush(self) -> None:
        if not self._style.source:  # Only pyinfra's main greenlet, which flushes first, has the arguments.
            self._style = replace(self._style, source=_source())
        if lines := self._backlog.take(self._style, self._places.__getitem__):
            logger.info("--> GPU nodes:")
            self._write(lines)

    def _write(self, lines: Iterable[text.Line]) -> None:
        for line in terminal.styled(lines, to_stderr=True, margin=4):  # pyinfra indents by that much.
            logger.info(line)


def _source() -> tuple[str, ...]:
    context = click.get_current_context(silent=True) if pyinfra.is_cli else None
    if not context:
        return ()
    given = context.params
    return source_arguments([given["inventory"]], {flag: given[name] for flag, name in _FLAGS.items()})


class _AfterEachOperation(BaseStateCallback):
    @staticmethod
    def operation_end(state: State, op_hash: str) -> None:
        flush(state)


def printer_of(state: State) -> LogPrinter:
    if state not in _printers:
        _printers[state] = LogPrinter(state)
        state.add_callback_handler(_AfterEachOperation())
    return _printers[state]


def flush(state: State) -> None:
    if state in _printers:
        _printers[state].flush()


def confirm_after_plans(confirm: Callable[[str], bool], question: str) -> bool:
    flush(ctx_state.get())
    return confirm(question)


def drop_routine_lines(record: logging.LogRecord) -> bool:
    """Leave out pyinfra's two lines for each host that connects and is ready, except under `-v`."""
    _, _, said = str(record.msg).partition("] ")
    is_routine = said.lstrip().startswith((format_text("Connected", "green"), click.style("Ready:", "green")))
    return not (is_routine and pyinfra.is_cli and ctx_state.isset() and not ctx_state.get().print_noop_info)
