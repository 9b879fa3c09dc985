"""The transaction's record of settings and modules, on files that are taken for a running kernel."""

import json
from collections import Counter

import pytest

from gpunode.model.gpu.tunables import OWN_FILE
from gpunode.onhost.change import steps
from gpunode.onhost.change.kernel_steps import Modules
from gpunode.onhost.change.step import Work
from gpunode.onhost.change.steps import KernelValues
from gpunode.onhost.failure import Failure
from gpunode.onhost.journal import history, journal
from gpunode.onhost.system.selinux import ALL_DEVICES, BOOLEANS
from gpunode.onhost.system.sysctl import INSTANCES, path_of
from gpunode.onhost.system.tree import Tree
from tests.support.kernels import CARD, KernelHost

LIMIT = path_of(INSTANCES)


@pytest.fixture
def host(tmp_path):
    return KernelHost(tmp_path / "host").write("/dev/null", "")


@pytest.fixture
def live(host):
    tree = Tree(str(host.root))
    tree.live = True
    return tree


def change(before, after, path=LIMIT):
    return {"path": path, "before": before, "after": [after], "edited_between": False}


def prepare(kind, tree, **plan):
    kind(Work(journal.Journal(tree), plan, [], [])).prepare()


def test_every_kind_has_its_turn_in_an_apply_and_in_a_rollback():
    assert Counter(steps.KINDS) == Counter(steps.APPLY_ORDER) == Counter(steps.ROLLBACK_ORDER)


def test_a_setting_is_bound_to_the_value_that_was_seen(live):
    with pytest.raises(Failure, match="has changed since the plan"):
        prepare(KernelValues, live, settings=[{"path": LIMIT, "seen": "64", "value": "1024"}])


def test_someone_elses_later_value_is_kept(host, live):
    run = {"settings": [change("64", "128")]}
    assert KernelValues.preview_revert(live, run) == {"settings": {LIMIT: ["128", "64"]}}
    assert not KernelValues.kept(live, run)
    host.tunable(INSTANCES, 4096)
    assert KernelValues.preview_revert(live, run) == {"settings": {}}
    assert "to 4096" in KernelValues.kept(live, run)[0]


@pytest.mark.parametrize(("second_saw", "back_to"), [("1024", "128"), ("2000", "2000")])
def test_two_runs_go_back_to_the_last_value_that_was_not_ours(second_saw, back_to):
    empty = {key: [] for key in ("files", "devices", "restarts", "starts", "stops", "modules", "reverts")}
    runs = [
        dict(empty, open=False, reloaded=False, settings=[entry])
        for entry in (change("128", "1024"), change(second_saw, "4000"))
    ]
    assert history.joined(runs)["settings"][0]["before"] == back_to


def test_the_records_of_a_new_kind_of_change_are_joined_with_no_code_of_their_own():
    keys = ("files", "devices", "restarts", "starts", "stops", "modules", "reverts", "settings")
    older = dict({key: [] for key in keys}, open=False, reloaded=False)
    runs = [older, dict(older, masks=["a"]), older, dict(older, masks=["b"])]
    assert history.joined(runs)["masks"] == ["a", "b"]


def test_in_a_tree_only_files_change_and_a_revert_names_the_boolean_that_stays(host):
    host.tunable(INSTANCES, 2).process(5, 2).state.update(live=False)
    host.apply()
    assert "1024" in host.read(OWN_FILE) and host.read(LIMIT) == "2\n"
    state = json.loads(host.read(journal.STATE))
    state["runs"][0]["settings"] = [change("1", "2"), change("0", "1", BOOLEANS + ALL_DEVICES)]
    report = host.write(journal.STATE, json.dumps(state)).revert()
    assert not host.path(OWN_FILE).exists() and host.read(LIMIT) == "2\n"
    assert f"setsebool -P {ALL_DEVICES} 0" in " ".join(report.notices)


def test_a_load_is_refused_once_a_card_has_changed_hands(host, live):
    host.unloaded().card("vfio-pci")
    with pytest.raises(Failure, match="changed its kernel driver"):
        prepare(Modules, live, loads=["nvidia"], unloads=[], card_owners={CARD: ""})


@pytest.mark.parametrize(
    ("event", "unloaded", "is_said"),
    [
        (lambda host, loads: None, ["nvidia_uvm", "nvidia"], False),
        (lambda host, loads: host.module("nvidia", 2), [], True),
        (lambda host, loads: host.module("nvidia_uvm", 1), [], True),
        (lambda host, loads: host.module("nvidia", 2, "nvidia_drm"), [], True),
        (lambda host, loads: host.write("/proc/sys/kernel/random/boot_id", "next"), [], False),
        (lambda host, loads: [entry.update(instance=-1) for entry in loads], [], False),
    ],
)
def test_a_module_is_unloaded_only_if_it_is_still_ours_and_idle(host, live, event, unloaded, is_said):
    loads = [
        {"name": name, "boot": journal.boot_id(live), "instance": 0} for name in ("nvidia", "nvidia_uvm")
    ]
    event(host, loads)
    assert Modules.preview_revert(live, {"modules": loads}) == {"unloads": unloaded}
    assert bool(Modules.kept(live, {"modules": loads})) == is_said
