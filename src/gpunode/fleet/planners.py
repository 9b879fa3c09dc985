"""What a run can plan for a host: a repair, a bootstrap, a revert or an uninstall. Each returns a job."""

from gpunode.errors import RefusalError
from gpunode.fleet.apply_job import ApplyJob, Review
from gpunode.fleet.install.job import InstallJob
from gpunode.fleet.install.stage_planner import StagePlanner
from gpunode.fleet.job import Job
from gpunode.fleet.session import Session
from gpunode.fleet.uninstall_job import NOTHING_REMOVED, UninstallJob, read_leftovers
from gpunode.model import permissions
from gpunode.onhost.journal.history import UNINSTALL
from gpunode.plan.revert import latest_run


def for_repair(session: Session) -> Job:
    """Plan the fixes for what the rules find. With `gpu_plan`, refuse any that differ from the saved ones."""
    if session.settings.plan is None:
        return _repair(session, None)
    from gpunode.fleet.saved import run as saved

    review = saved.review_of(session.name, session.settings)
    return saved.kept_to(review, _repair(session, review))


def _repair(session: Session, review: Review | None) -> Job:
    """Plan the fixes. A package fix that is blocked does not hold up the others."""
    plan, check = session.plan(), review.require_same if review else None
    if plan.packages is None or session.installer is None:
        return ApplyJob(session, plan, check)
    job = InstallJob(StagePlanner(session, session.installer, is_bootstrap=False, fix=plan.packages), review)
    if reason := job.progress.remaining.obstacles:
        session.why_no_packages = reason
        return ApplyJob(session, session.plan(), check)
    return job


def for_bootstrap(session: Session) -> Job:
    """Plan the stages from a bare OS to a verified node."""
    if session.installer is None:
        raise RefusalError("a bootstrap needs a live host")
    return InstallJob(StagePlanner(session, session.installer, is_bootstrap=True))


def for_revert(latest: latest_run.Choice | None, session: Session) -> Job:
    """Plan to undo `latest`, the latest run among several hosts, or else this host's own."""
    session.latest = latest
    return ApplyJob(session, session.plan_revert())


def for_uninstall(session: Session) -> Job:
    """Plan to remove all that gpunode put on the host, apart from packages."""
    if session.installer is None:
        raise RefusalError("an uninstall needs a live host")
    session.settings = settings = session.settings.model_copy(update={"revert": UNINSTALL})
    found = read_leftovers(session)
    blockers = [
        f"In kind node {node}: {blocker}" if node else blocker
        for node, part in found.items()
        for blocker in part.blockers()
    ]
    if blockers:
        raise RefusalError("\n".join([NOTHING_REMOVED, *blockers]))
    try:
        plan = session.plan_revert()
        refusal = permissions.refusal(plan.host.snapshot, settings, found[""].risks())
    except RefusalError as error:
        # Whoever is to give a permission must see the whole plan. Any other refusal comes again.
        session.settings = settings.model_copy(update={"allow": ("disrupt",), "drain": False})
        plan, refusal = session.plan_revert(), str(error).removeprefix("Nothing is reverted. ")
    finally:
        session.settings = settings
    return UninstallJob(session, session.installer, plan, found, refusal)
