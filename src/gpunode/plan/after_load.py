"""What loading a module may leave for another apply: no plan can know the module's device numbers."""

from gpunode.errors import FileError
from gpunode.model.cdi.specs import Cdi
from gpunode.model.edits import Notice
from gpunode.plan.plan import Plan
from gpunode.rules.cdi import cdi_spec_stale


def notices(plan: Plan) -> list[Notice]:
    """Return a notice for each CDI spec that the plan's modules may leave stale."""
    if not plan.loads:
        return []
    try:
        cdi = Cdi(plan.host)
        specs = [spec.path for spec in cdi.worth_renewing if cdi.is_needed(spec) and not spec.owner]
    except FileError:
        return []  # The rules about specs report it.
    sequel = (
        "the next plan shows the diff, and the next apply generates the spec again"
        if plan.host.settings.fixes(cdi_spec_stale.RULE.id)
        else f"the spec stays stale, because gpu_only or gpu_skip excludes {cdi_spec_stale.RULE.id}"
    )
    return [Notice(f"Loading the module may make {path} stale. If so, {sequel}.") for path in specs]
