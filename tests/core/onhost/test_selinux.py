"""What the code on a host does for SELinux, on files that are taken for a running kernel."""

import pytest

from gpunode.onhost.change import kernel_steps, put_file, steps
from gpunode.onhost.failure import Failure
from gpunode.onhost.journal.swap import Swap
from gpunode.onhost.system import selinux
from gpunode.onhost.system.commands import Outcome
from gpunode.onhost.system.tree import Tree
from gpunode.onhost.verify import container_check, containerd_check
from gpunode.onhost.verify.container_bundle import PYTHON, Bundle


@pytest.fixture
def live(tmp_path):
    for path in (tmp_path / selinux.ENFORCE.lstrip("/"), tmp_path / "etc/old.conf"):
        path.parent.mkdir(parents=True)
        path.touch()
    tree = Tree(str(tmp_path))
    tree.live = True
    return tree


@pytest.fixture
def labelled(monkeypatch, tmp_path):
    paths = []

    def restorecon(argv):
        paths.extend(path.removeprefix(str(tmp_path)) for path in argv[argv.index("--") + 1 :])

    monkeypatch.setattr(selinux, "run", restorecon)
    return paths


def write(tree, path):
    swap = Swap(tree, path, path, path + ".scratch", b"new", None)
    swap.stage()
    swap.commit()


def test_a_new_file_and_its_new_directories_are_labelled_and_an_old_file_keeps_its_label(live, labelled):
    write(live, "/etc/old.conf")
    write(live, "/etc/udev/rules.d/new.rules")
    assert labelled == ["/etc/udev", "/etc/udev/rules.d", "/etc/udev/rules.d/new.rules"]


def test_so_is_a_bootstraps(live, labelled, tmp_path):
    request = {"verb": "put", "path": "/etc/docker/daemon.json", "content": "", "mode": 0o644}
    put_file.answer(live, dict(request, lock=str(tmp_path / "lock"), expected=None))
    assert labelled == ["/etc/docker", "/etc/docker/daemon.json"]


def test_so_is_a_device_node(live, labelled, monkeypatch):
    monkeypatch.setattr(kernel_steps.device_nodes, "run", lambda action: None)
    actions = [{"action": "node", "path": "/dev/nvidia0"}, {"action": "remove", "path": "/dev/char/1:1"}]
    kernel_steps._make_devices(live, actions)
    assert labelled == ["/dev/nvidia0"]


def test_nothing_is_labelled_without_selinux_or_in_a_tree_of_files(live, labelled, tmp_path):
    write(Tree(str(tmp_path)), "/etc/one.conf")
    (tmp_path / selinux.ENFORCE.lstrip("/")).unlink()
    write(live, "/etc/two.conf")
    assert labelled == []


def test_a_boolean_is_set_for_good_and_a_refusal_is_passed_on(live, monkeypatch):
    def refuse(argv, seconds):
        return Outcome(255, "", "cannot run " + " ".join(argv))

    monkeypatch.setattr(steps.commands, "run", refuse)
    with pytest.raises(Failure, match=f"cannot run setsebool -P {selinux.GPU_DEVICES} 1"):
        steps.KernelValues.write(live, selinux.BOOLEANS + selinux.GPU_DEVICES, "1")


@pytest.mark.parametrize(("program", "verdict"), [(PYTHON, "skipped"), ("/usr/bin/runc", "error")])
def test_a_policy_that_stops_only_the_probe_is_no_fault_of_the_host(tmp_path, monkeypatch, program, verdict):
    monkeypatch.setattr(containerd_check, "run", lambda *_: f"exec {program}: permission denied\n")
    monkeypatch.setattr(containerd_check, "remove", lambda *_: None)
    request = {
        "by": "envvar",
        "devices": ["all"],
        "annotation": "",
        "socket": "",
        "handler": "",
        "binary": "",
    }
    check = container_check._run(Bundle(str(tmp_path / "bundle"), request, []), {}, "")
    assert check.keys() - {"binary"} == {verdict} and program in check[verdict]


def test_runcs_shim_gets_two_files_so_that_the_denial_on_stderr_is_not_lost(tmp_path):
    bundle = Bundle(str(tmp_path), {"by": "envvar", "devices": ["all"], "annotation": ""}, [])
    logs = containerd_check._logs(bundle, "io.containerd.runc.v2")
    assert sorted(logs) == sorted(map(str, tmp_path.iterdir())) and len(logs) == 2
