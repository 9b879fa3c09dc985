"""Carries out a confirmed setup, and keeps count of how far it came."""

from typing import Literal

from gpunode.cluster.setup import steps
from gpunode.cluster.setup.planner import Setup
from gpunode.cluster.setup.steps import ChangedError
from gpunode.kube.api import Api
from gpunode.kube.errors import RefusedError
from gpunode.kube.nodes import ClusterError

Result = Literal["applied", "not-applied", "unknown"]


def require_unchanged(shown: Setup, fresh: Setup) -> None:
    """A second plan also notices what came in between, such as another device plugin."""
    now = {step.subject: step for step in fresh.steps}
    for step in shown.writes:
        again = now.get(step.subject)
        if again and again.action == "leave":
            raise ClusterError(f"since the diff was made, {step.subject} must be left: {again.reason}")
        if again is None or not step.starts_from(again.before) or again.manifest != step.manifest:
            plugins = [one for one in fresh.steps if one.action == "leave" and again is None]
            because = "".join(f" ({one.reason})" for one in plugins if one.manifest["kind"] == "DaemonSet")
            raise ChangedError(f"the cluster{because}" if because else step.subject)


def write(api: Api, setup: Setup, results: dict[str, Result]) -> None:
    """Stops at the first failure. `results` is true at every moment, so also after an interrupt."""
    for step in setup.writes:
        results[step.subject] = "unknown"
        try:
            steps.apply(api, step)
        except (RefusedError, ChangedError):
            results[step.subject] = "not-applied"
            raise
        results[step.subject] = "applied"
