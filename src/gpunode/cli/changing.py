"""What the commands that change hosts have in common."""

from gpunode.cli.confirmation import confirm
from gpunode.cli.options import Command, dry_option, verbose_option, yes_option
from gpunode.cli.output import Printer
from gpunode.fleet.runner import Planner, Runner
from gpunode.report import build
from gpunode.report.wording import counted


def change_options(command: Command) -> Command:
    return dry_option(yes_option(verbose_option(command)))


def show_plans(runner: Runner, planner: Planner, printer: Printer) -> None:
    for report in runner.reports(lambda session: build.only_shown(planner(session).report, session.settings)):
        printer.add(report, "plan")


def change(runner: Runner, planner: Planner, printer: Printer, dry: bool, yes: bool) -> None:
    """Plan every host and show that. Unless `dry`, then ask unless `yes`, and apply the plans in waves."""
    if dry:
        show_plans(runner, planner, printer)
    elif jobs := runner.plan_all(planner):
        if not (printer.as_json and yes):  # The document comes only at the end, after the question.
            printer.flush()
        if yes or confirm(f"Apply these changes to {counted(len(jobs), 'host')}?"):
            runner.apply(*jobs)
        else:
            printer.close_with([("Nothing was changed.", None)])
