"""What a host costs while it waits for its wave, and what the waves cost."""

import gc
import weakref

import pytest

from gpunode.fleet.apply_job import ApplyJob
from gpunode.fleet.rollout import Rollout
from gpunode.model.snapshot.model import Snapshot
from gpunode.plan import staleness
from gpunode.plan.packed import PackedPlan
from gpunode.report import build, changes


@pytest.mark.parametrize("engine", ["containerd", "k3s"])
def test_a_packed_plan_frees_its_snapshot_and_comes_back_the_same(host, engine):
    plan = getattr(host, engine)().plan(default_runtime=True)
    plan.kind_nodes["inner"] = host.plan(device_list_strategy="volume-mounts")
    report, packed = build.planned("host", plan), PackedPlan(plan)
    assert plan.files and staleness.reason(packed.plan(), plan) is None
    assert packed.plan().host.snapshot.model_dump() == plan.host.snapshot.model_dump()
    assert packed.plan().changes == plan.changes
    snapshots = [weakref.ref(part.host.snapshot) for part in (plan, plan.kind_nodes["inner"])]
    del plan
    gc.collect()
    assert [reference() for reference in snapshots] == [None, None]
    assert build.planned("host", packed.plan()) == report


def test_a_rollout_keeps_no_snapshot_of_a_host_that_waits(host):
    session = host.containerd().session()

    def snapshots():
        gc.collect()
        return [value for value in gc.get_objects() if type(value) is Snapshot]

    def new_snapshots():
        return {id(value) for value in snapshots()} - set(map(id, of_other_tests))

    of_other_tests = snapshots()  # Held, or they might go meanwhile.
    job, rollout = ApplyJob(session, session.plan()), Rollout(["host"], map, print, print)
    assert new_snapshots()
    rollout.register(job)
    assert not new_snapshots() and job.has_work


class Counted(ApplyJob):
    questions = 0

    @property
    def rank(self):
        Counted.questions += 1
        return 0

    def pack(self):
        pass

    def run(self, control_plane, fleet):
        self.report = self.crashed("lost")


def test_one_wave_of_many_asks_each_host_a_few_questions_and_renders_a_diff_once(host):
    plan = host.containerd().plan()
    changes.unified_diff.cache_clear()
    jobs = []
    for number in range(200):
        session = host.session(f"gpu-{number:03}", wave_size="100%")
        jobs.append(Counted(session, plan))
    said = []
    rollout = Rollout([job.name for job in jobs], lambda do, wave: list(map(do, wave)), said.append, id)
    rollout.run(jobs)
    assert said == ["Wave 1: gpu-[000-199]"] and rollout.counter.done == 200
    assert Counted.questions <= 3 * len(jobs)
    assert changes.unified_diff.cache_info().misses == sum(not file.link for file in plan.files.values())
