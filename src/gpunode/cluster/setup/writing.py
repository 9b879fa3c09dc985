"""The writes of a confirmed setup, with a record of how far they came."""

from typing import Literal

from gpunode.cluster.setup import steps
from gpunode.cluster.setup.planner import Setup
from gpunode.cluster.setup.steps import ChangedError
from gpunode.kube.api import Api
from gpunode.kube.errors import RefusedError
from gpunode.kube.nodes import ClusterError

Result = Literal["applied", "not-applied", "unknown"]


def require_unchanged(shown: Setup, fresh: Setup) -> None:
    """Raise if a fresh plan differs from the one shown, as when another device plugin has appeared."""
    now = {step.subject: step for step in fresh.steps}
    for step in shown.writes:
        again = now.get(step.subject)
        if again and again.action == "leave":
            raise ClusterError(f"since the diff was made, {step.subject} must be left: {again.reason}")
        if again is None or not step.starts_from(again.before) or again.manifest != step.manifest:
            left = [other for other in fresh.steps if other.action == "leave" and again is None]
            because = "".join(f" ({other.reason})" for other in left if other.manifest["kind"] == "DaemonSet")
            raise ChangedError(f"the cluster{because}" if because else step.subject)


def write(api: Api, setup: Setup, results: dict[str, Result]) -> None:
    """Apply the steps up to the first failure. `results` is always current, even after an interrupt."""
    for step in setup.writes:
        results[step.subject] = "unknown"
        try:
            steps.apply(api, step)
        except (RefusedError, ChangedError):
            results[step.subject] = "not-applied"
            raise
        results[step.subject] = "applied"
