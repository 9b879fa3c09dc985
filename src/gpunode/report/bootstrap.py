"""A bootstrap's stages, as a report lists them."""

import shlex
from dataclasses import asdict

from gpunode.plan.bootstrap import actions
from gpunode.plan.bootstrap.actions import Action
from gpunode.plan.bootstrap.stage import Stage
from gpunode.plan.changes.base import FileChange
from gpunode.report.changes import unified_diff
from gpunode.report.model import ReportedBlocker, ReportedStage, StageStatus, Step

SERVICE_VERBS = {"running": "enable and start", "restarted": "enable and restart", "at-boot": "enable"}


def step(action: Action) -> Step:
    match action:
        case actions.PutFile(is_secret=True):
            text = (
                f"write {action.path} with mode {action.mode:04o} (the contents are secret, so no diff is "
                "shown)"
            )
            return Step(kind="file", text=text)
        case actions.PutFile():
            diff = unified_diff(FileChange(action.path, None, action.before, action.text))
            verb = "create" if action.before is None else "edit"
            return Step(kind="file", text=f"{verb} {action.path}", diff=diff)
        case actions.MoveAside():
            return Step(kind="move", text=f"move {action.path} to {action.to}")
        case actions.Fetch():
            return Step(kind="fetch", text=f"fetch {action.source} to {action.path}{_condition(action)}")
        case actions.Refresh():
            return Step(kind="refresh", text=f"refresh {action.manager}'s lists of packages")
        case actions.Install():
            names = ", ".join(f"{name} {version}".strip() for name, version in action.versions)
            gone = f", in place of {', '.join(action.replaces)}" if action.replaces else ""
            return Step(kind="install", text=f"install {names}{gone}")
        case actions.Hold():
            return Step(kind="hold", text=f"hold {', '.join(action.names)}")
        case actions.RunCommand():
            return Step(kind="run", text=f"run `{shlex.join(action.argv)}` to {action.purpose.rstrip('.')}")
        case actions.Service():
            return Step(kind="service", text=f"{SERVICE_VERBS[action.state]} {action.unit}")
        case actions.Reboot():
            return Step(kind="reboot", text=f"reboot, because {action.reason.rstrip('.')}")


def _condition(action: actions.Fetch) -> str:
    if action.fingerprints:
        return f", if its fingerprint is {' or '.join(action.fingerprints)}"
    if action.sha256:
        return f", if its SHA-256 is {action.sha256}"
    return f", if it matches {action.checksums}" if action.checksums else ""


def reported(stage: Stage, done: list[Action], blocked_reason: str | None, has_failed: bool) -> ReportedStage:
    """Return a stage's report. `stage` has only the actions that are left after `done`."""
    states: dict[StageStatus, object] = {
        "failed": has_failed,
        "blocked": stage.blockers,
        "withheld": blocked_reason,
        "pending": stage.actions,
        "waiting": stage.later,
        "changed": done,
        "unchanged": True,
    }
    finished = [step(action).model_copy(update={"done": True}) for action in done]
    return ReportedStage(
        name=stage.name,
        status=next(status for status, holds in states.items() if holds),
        summary=stage.summary,
        steps=[*finished, *map(step, stage.actions)],
        later=stage.later,
        blocked_reason=blocked_reason,
        blockers=[ReportedBlocker(**asdict(blocker)) for blocker in stage.blockers],
        notices=list(stage.notices),
    )
