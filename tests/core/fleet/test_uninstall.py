"""An uninstall on a tree of files. The package manager's commands are recorded, and not run."""

import ast
import contextlib
import importlib
import itertools
import json
import os
import re
import shutil

import pytest

from gpunode.errors import HostError
from gpunode.fleet import planners
from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.install.history_entry import InstallEntry
from gpunode.onhost.change import own_files, unmerge
from gpunode.onhost.journal import journal, logbook
from gpunode.onhost.journal.history import KEPT_RUNS
from gpunode.onhost.journal.swap import Swap
from gpunode.onhost.system import states
from gpunode.plan.bootstrap import actions
from gpunode.report.render import run
from gpunode.report.style import Style
from tests.support.history import debug
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG
from tests.support.project import PROJECT

LISTS, UNITS = "/etc/apt/sources.list.d", own_files.UNITS
BLACKLIST, KEY = "/etc/modprobe.d/gpunode-driver.conf", "/etc/apt/keyrings/gpunode-toolkit.asc"
TOOLKIT = "https://nvidia.github.io/libnvidia-container/stable/deb"
CONFIG = 'version = 2\n\n[debug]\nlevel = "info"\n\n[grpc]\nuid = 0\n'
FILE_NAME = re.compile(r"/[\w/.{}@-]+|[\w-]+\.(conf|toml|yaml|rules|service|path|timer|list)")


class Installer:
    def __init__(self, tree, failing=""):
        self.tree, self.failing, self.commands = tree, failing, []

    def locked(self):
        return contextlib.nullcontext()

    def perform(self, action):
        if isinstance(action, actions.MoveAside):
            self.tree.path(action.path).rename(self.tree.path(action.to))
        elif action.argv[0] == self.failing:
            raise HostError("it broke")
        elif action.argv[0] == "rm":
            for path in map(self.tree.path, action.argv[3:]):
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        else:
            self.commands.append(" ".join(action.argv))


def planned(tree, failing="", **settings):
    session = tree.session(**settings)
    session.installer = Installer(tree, failing)
    return planners.for_uninstall(session)


def uninstall(tree, **settings):
    before, job = tree.files(), planned(tree, **settings)
    assert tree.files() == before and job.report.status == "pending"
    job.run(ControlPlane(), [job])
    assert job.report.status == "changed", job.report.message
    assert not tree.path(journal.DIRECTORY).exists() and not planned(tree).has_work
    return job


def kept(job, kind="file"):
    return {one.name: one.detail for one in job.report.kept if one.kind == kind}


def bootstrapped(tree, *done, outcome="done"):
    """Enter these actions in the history, as a bootstrap does."""
    entry = InstallEntry(tree.session(), is_bootstrap=True, rules=[])
    entry._write = lambda outcome: None
    for action in done:
        entry.begin(action)
        if isinstance(action, actions.PutFile):
            tree.write(action.path, action.text)
    number = len(list(tree.path(logbook.HISTORY).glob("*")))
    tree.write(
        f"{logbook.HISTORY}/{number:08}-install.json", json.dumps({**entry._entry, "outcome": outcome})
    )


def has_packages(tree, **held):
    entry = "Package: {}\nStatus: {} ok installed\nVersion: 1-1\n\n"
    text = "".join(entry.format(name, "hold" if is_held else "install") for name, is_held in held.items())
    tree.write("/var/lib/dpkg/status", text)


@pytest.fixture
def image(tree):
    return tree.program(RUNTIME).write(CONTAINERD_CONFIG, CONFIG, 0o640).write(TOOLKIT_CONFIG, "")


def test_every_run_goes_also_those_that_the_journal_has_merged(image):
    before = image.files()
    for number in range(KEPT_RUNS + 2):
        image.apply(**debug(number))
    uninstall(image)
    assert image.files() == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace('"info"', '"warn"'),
        lambda text: "# mine\n" + text,
        lambda text: text + "# mine\n",
        lambda text: text.replace("info", "warn") + '\n[metrics]\naddress = "x"\n',
    ],
)
def test_a_later_edit_survives_and_gpunodes_lines_go(image, edit):
    image.apply()
    assert "nvidia" in image.read(CONTAINERD_CONFIG)
    image.write(CONTAINERD_CONFIG, edit(image.read(CONTAINERD_CONFIG)), 0o600)
    assert kept(uninstall(image)) == {}
    assert image.read(CONTAINERD_CONFIG) == edit(CONFIG)
    assert image.path(CONTAINERD_CONFIG).stat().st_mode & 0o777 == 0o600


def test_an_edit_between_two_applies_survives(image):
    image.write(TOOLKIT_CONFIG, "disable-require = false\n")
    image.apply(**debug(1))
    image.write(TOOLKIT_CONFIG, "# mine\n" + image.read(TOOLKIT_CONFIG))
    image.apply(**debug(2))
    uninstall(image)
    assert image.read(TOOLKIT_CONFIG) == "# mine\ndisable-require = false\n"


@pytest.mark.parametrize(
    "edit",
    [lambda text: text + "Root = '/srv'\n", lambda text: text.replace(RUNTIME, "/opt/runtime")],
    ids=["a key in gpunode's table", "gpunode's own line"],
)
def test_a_file_whose_edit_touches_gpunodes_lines_stays_and_so_does_its_original(image, edit):
    image.apply(**debug(1))
    image.apply()
    image.write(CONTAINERD_CONFIG, edited := edit(image.read(CONTAINERD_CONFIG)))
    files = kept(uninstall(image))
    assert "someone has edited it" in files.pop(CONTAINERD_CONFIG)
    (original,) = files
    assert (image.read(original), image.path(original).stat().st_mode & 0o777) == (CONFIG, 0o600)
    assert list(kept(planned(image))) == [own_files.ORIGINALS]
    assert (image.read(CONTAINERD_CONFIG), image.read(TOOLKIT_CONFIG)) == (edited, "")


def test_a_file_whose_backup_is_lost_stays_and_one_that_was_deleted_does_not_come_back(image):
    image.apply(**debug(1))
    image.apply()
    image.path(TOOLKIT_CONFIG).unlink()
    shutil.rmtree(image.path(journal.BACKUPS))
    assert kept(uninstall(image)) == {CONTAINERD_CONFIG: "its backup is missing or damaged"}
    assert not image.path(TOOLKIT_CONFIG).exists()


def test_more_edits_than_can_be_tried_are_given_up_on():
    old = [b"%d\n" % number for number in range(100)]
    ours = b"".join([b"ours\n", *old])
    now = b"".join([b"ours\n", *(line if at % 4 < 3 else b"x\n" for at, line in enumerate(old))])
    assert unmerge.without_change(b"".join(old), states.of_content(ours), now) is None


def test_own_files_go_without_a_record_and_the_users_of_like_names_stay(image):
    theirs = [f"{UNITS}/gpunode-watch.service", "/etc/gpunode/watch.yaml", f"{LISTS}/gpunode-mirror.list"]
    theirs += [f"{UNITS}/gpunode-device-plugin.service", "/etc/gpunode/bootstrap-inventory.py"]
    theirs += [f"{LISTS}/gpunode-driver-mirror.list", "/etc/modprobe.d/gpunode-mellanox.conf"]
    theirs += ["/etc/sysctl.d/99-gpunode.conf", "/etc/modules-load.d/gpunode.conf"]
    for path in (*theirs, f"{UNITS}/gpunode-devices.service.d/mine.conf", "/etc/sysctl.d/99-mine.conf"):
        image.write(path, "mine")
    image.path(f"{UNITS}/gpunode-devices.path").symlink_to("/dev/null")
    before = image.files()
    for path in ("/etc/gpunode/devices.sh", "/etc/sysctl.d/90-gpunode.conf", "/etc/.a.toml.gpunode-staged"):
        image.write(path, "# Written by gpunode.\npassword = hunter2\n")
    job = uninstall(image)
    assert image.files() == before and "hunter2" not in job.report.model_dump_json()
    assert set(kept(job)) == {*theirs, f"{UNITS}/gpunode-devices.service.d", f"{UNITS}/gpunode-devices.path"}
    assert re.search(
        "no record of the run that wrote .*/etc/gpunode/devices.sh", " ".join(job.report.notices)
    )


@pytest.mark.parametrize("theirs", ["", "ib_umad\n"])
def test_a_block_goes_with_its_file_only_if_that_has_nothing_else(image, theirs):
    path = "/etc/modules-load.d/gpunode.conf"
    image.write(path, "# BEGIN gpunode\nnvidia\n# END gpunode\n" + theirs).apply()
    uninstall(image)
    assert image.path(path).exists() == bool(theirs)


def test_a_users_file_of_gpunodes_name_is_restored(tree):
    path, mine = "/etc/crio/crio.conf.d/99-gpunode.conf", '[crio.runtime]\nlog_level = "warn"\n'
    tree.program(RUNTIME).write("/etc/crio/crio.conf", "").write(path, mine).apply()
    assert "nvidia" in tree.read(path)
    assert kept(uninstall(tree)) == {} and tree.read(path) == mine


@pytest.mark.parametrize(
    ("path", "line", "is_refused"),
    [
        (f"{UNITS}/train.service", "Requires=a.service gpunode-devices.service", True),
        (f"{UNITS}/k3s.service.d/mine.conf", "ExecStartPre=-/etc/gpunode/devices.sh", True),
        (f"{LISTS}/mine.list", f"deb [signed-by={KEY}] {TOOLKIT}/amd64 /", True),
        (f"{UNITS}/train.service", "After=gpunode-devices.service\n# /etc/gpunode/devices.sh", False),
    ],
)
def test_nothing_goes_while_a_unit_or_source_of_the_users_needs_it(image, path, line, is_refused):
    for own in ("/etc/gpunode/devices.sh", f"{UNITS}/gpunode-devices.service", KEY):
        image.write(own, "")
    image.write(path, line + "\n")
    with pytest.raises(HostError, match=f"{path} needs /etc/") if is_refused else contextlib.nullcontext():
        uninstall(image)


def test_the_only_blacklist_of_nouveau_needs_permission(image):
    bootstrapped(image, actions.PutFile(BLACKLIST, "blacklist nouveau\n"))
    job = planned(image)
    assert re.search("nouveau can take the GPUs .* set gpu_allow=disrupt", job.report.message)
    assert (job.has_work, job.report.status, job.report.changes[0].path) == (False, "failed", BLACKLIST)
    assert "nouveau" in planned(image, allow="disrupt").report.disruptions[0].cause
    image.write("/usr/lib/modprobe.d/nvidia.conf", "blacklist nouveau\n")
    assert not uninstall(image).report.disruptions and not image.path(BLACKLIST).exists()


def test_a_renamed_blacklist_must_also_reach_dracuts_image(image):
    dracut, for_image = own_files.DRACUT_FILE, 'install_optional_items+=" {} "\n'
    bootstrapped(
        image,
        actions.PutFile(BLACKLIST, "blacklist nouveau\n"),
        actions.PutFile(dracut, for_image.format(BLACKLIST)),
    )
    mine, my_dracut = (path.replace("gpunode-", "local-") for path in (BLACKLIST, dracut))
    assert f"rename it to {mine}. Rename {dracut}" in planned(image).report.message
    image.path(BLACKLIST).rename(image.path(mine))
    assert f"Without {dracut}, nouveau can take the GPUs" in planned(image).report.message
    image.write(my_dracut, for_image.format(mine))
    assert not uninstall(image).report.disruptions


@pytest.mark.parametrize(
    ("path", "text", "loss"),
    [
        ("/etc/modules-load.d/gpunode-nvlink.conf", "ib_umad\n", "CUDA then does not start"),
        (BLACKLIST, "softdep nvidia pre: vfio-pci\n", "the cards of virtual machines"),
    ],
)
def test_what_else_the_next_boot_needs_goes_only_with_permission(image, path, text, loss):
    bootstrapped(image, actions.PutFile(path, text))
    job = planned(image)
    assert loss in job.report.message and not job.has_work


def test_the_plan_says_what_the_hold_on_a_kernel_was_for(image):
    has_packages(image, **{"linux-image-generic": True})
    bootstrapped(image, actions.Hold("apt", ("linux-image-generic",)))
    assert "boots without its GPUs" in " ".join(planned(image).report.notices)


@pytest.mark.parametrize(
    "path", [BLACKLIST, f"{LISTS}/gpunode-driver.list", "/etc/apt/preferences.d/gpunode-driver"]
)
def test_a_line_of_the_users_in_a_bootstraps_file_is_not_lost(image, path):
    bootstrapped(image, actions.PutFile(path, "ours\n"))
    image.write(path, "ours\nmine\n")
    os.utime(image.path(path), (0, image.path(path).stat().st_mtime + 5))
    with pytest.raises(HostError, match=f"{path} is gpunode's own file, but someone has edited it"):
        planned(image, allow="disrupt")


def test_only_gpunodes_holds_are_released_and_the_packages_are_listed(image):
    has_packages(image, libcuda1=True, libnvidia=True, dkms=False, nvidia_old=True, vim=True, bash=False)
    versions = (("libcuda1", "1-1"), ("libnvidia", "1-1"), ("dkms", ""))
    hold = actions.Hold("apt", ("libcuda1", "libnvidia"))
    bootstrapped(image, actions.Install("apt", versions, ("bash",), changes_held=("libnvidia",)), hold)
    bootstrapped(image, actions.Install("apt", versions, changes_held=hold.names), hold)
    text = "\n".join(line for line, _ in run.lines([planned(image).report], "plan", Style()))
    assert "These packages stay: dkms 1-1, libcuda1 1-1, libnvidia 1-1, nvidia_old 1-1." in text
    job = uninstall(image)
    assert job.session.installer.commands == ["apt-mark unhold libcuda1"]
    assert set(kept(job, "hold")) == {"libnvidia", "nvidia_old"}


def test_the_state_outlasts_a_failed_step_and_the_next_run_goes_on(image):
    has_packages(image, libcuda1=True)
    bootstrapped(image, actions.PutFile(KEY, "key"), actions.Hold("apt", ("libcuda1",)))
    image.apply()
    job = planned(image, failing="apt-mark")
    job.run(ControlPlane(), [job])
    assert (job.report.status, job.report.outcome, job.stops_rollout) == ("failed", "unfinished", True)
    assert "could not release the holds: it broke" in job.report.message
    assert [change.path for change in job.report.changes] == [CONTAINERD_CONFIG, KEY]
    assert uninstall(image).session.installer.commands == ["apt-mark unhold libcuda1"]


@pytest.mark.parametrize("renames", range(3))
def test_an_uninstall_that_was_killed_in_its_transaction_can_be_run_again(image, monkeypatch, renames):
    before = {**image.files(), image.path(CONTAINERD_CONFIG): f"# mine\n{CONFIG}".encode()}
    image.apply(**debug(1))
    image.apply()
    image.write(CONTAINERD_CONFIG, "# mine\n" + image.read(CONTAINERD_CONFIG))
    job, commit, counter = planned(image.write("/etc/gpunode/devices.sh", "")), Swap.commit, itertools.count()

    def commit_and_die(swap):
        commit(swap)
        if next(counter) == renames:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Swap, "commit", commit_and_die)
        job.run(ControlPlane(), [job])
    assert kept(uninstall(image)) == {} and image.files() == before


def test_the_state_stays_if_another_run_has_come_since_the_revert(image):
    has_packages(image, libcuda1=True)
    bootstrapped(image, actions.Hold("apt", ("libcuda1",)))
    job = planned(image)
    job.session.installer.perform = lambda action: image.apply()
    job.run(ControlPlane(), [job])
    assert job.report.status == "failed" and "a run that is not undone" in job.report.message
    uninstall(image)
    assert image.read(CONTAINERD_CONFIG) == CONFIG


@pytest.mark.parametrize("is_link", [False, True])
def test_what_others_have_put_among_the_state_stays(image, is_link):
    image.write("/srv/data/model.bin" if is_link else f"{journal.DIRECTORY}/model.bin", "mine")
    if is_link:
        image.path(journal.DIRECTORY).parent.mkdir(parents=True, exist_ok=True)
        image.path(journal.DIRECTORY).symlink_to("../../srv/data")
    image.apply()
    job = planned(image)
    job.run(ControlPlane(), [job])
    assert list(kept(job)) == [f"{journal.DIRECTORY}/model.bin"] and not planned(image).has_work
    assert os.listdir(image.path(journal.DIRECTORY)) == ["model.bin"]


def test_what_a_bootstrap_wrote_for_an_engine_is_named(image):
    paths = ["/usr/local/bin/k3s", f"{UNITS}/k3s.service"]
    bootstrapped(image, *(actions.PutFile(path, "") for path in [*paths, KEY]))
    assert list(kept(uninstall(image))) == paths


def test_what_has_come_since_the_plan_stops_the_run(image):
    image.apply()
    job, before = planned(image), image.write(KEY, "key").files()
    job.run(ControlPlane(), [job])
    assert (job.report.outcome, image.files()) == ("refused", before)


def test_a_source_list_gets_its_name_back_unless_apt_would_have_the_repository_twice(image):
    image.write(f"{LISTS}/gpunode-toolkit.list", f"deb [signed-by={KEY}] {TOOLKIT}/$(ARCH) /\n")
    image.write(f"{LISTS}/gpunode-driver.list.gpunode.disabled", "deb https://example.com/cuda /\n")
    image.write(f"{LISTS}/a.list.gpunode.disabled", f"deb {TOOLKIT}/$(ARCH) /\n")
    image.write(f"{LISTS}/b.list.gpunode.disabled", f"deb {TOOLKIT.replace('https', 'http')}/amd64 /\n")
    assert list(kept(uninstall(image))) == [f"{LISTS}/b.list.gpunode.disabled"]
    assert sorted(os.listdir(image.path(LISTS))) == ["a.list", "b.list.gpunode.disabled"]


@pytest.mark.parametrize("has_k3s", [True, False])
def test_an_installed_k3s_keeps_its_token_and_its_proxy(image, has_k3s):
    needed = {*own_files.OF_K3S, own_files.PROXY_FILE, f"{UNITS}/k3s.service.d/gpunode-proxy.conf"}
    for path in (*needed, "/etc/gpunode/bootstrap-k3s", *[f"{UNITS}/k3s.service"] * has_k3s):
        image.write(path, "# hunter2\n")
    job = uninstall(image)
    assert "hunter2" not in job.report.model_dump_json()
    assert set(kept(job)) == {path for path in needed if image.path(path).exists()}
    assert set(kept(job)) == (needed if has_k3s else set())
    assert image.path("/etc/gpunode").exists() == has_k3s


def names_in_the_product():
    """Yield each path or file name with gpunode in it, among the literals and constants of the product."""
    source = PROJECT / "src"
    for part in ("model", "rules", "plan", "onhost", "fleet/install"):
        for file in (source / "gpunode" / part).rglob("*.py"):
            name = ".".join(file.relative_to(source).with_suffix("").parts)
            nodes = list(ast.walk(ast.parse(file.read_text())))
            pieces = {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
            texts = [
                node.value for node in nodes if isinstance(node, ast.Constant) and id(node) not in pieces
            ]
            for key, value in vars(importlib.import_module(name)).items():
                texts += [] if key.startswith("__") else value if isinstance(value, tuple) else [value]
            for text in texts if file.stem != "own_files" else []:
                if isinstance(text, str) and "gpunode" in text and FILE_NAME.fullmatch(text):
                    yield re.sub("^/(?!.*/)", "", text).replace("{}", "k3s")


def test_an_uninstall_knows_every_path_that_the_product_names():
    known = [*own_files.SETTINGS, *own_files.OF_INSTALLS, *own_files.OF_K3S]
    known += [own_files.PROXY_DROP_INS, own_files.PROXY_FILE, own_files.DIRECTORY, own_files.DIRECTORY + "/"]
    known += [directory + end for directory in own_files.STATE for end in ("", "/*")]
    known += [name for name in map(os.path.basename, known) if "gpunode" in name]
    names = set(names_in_the_product())
    assert {BLACKLIST, "99-gpunode.conf", journal.STATE} <= names
    # A template, a package, a part of a path, and a file that a remedy has the user write.
    others = {"gpunode-devices.rules", "gpunode.rules", "gpunode-", "/etc/nvidia-mig-manager/gpunode.yaml"}
    assert {name for name in names if not own_files.matches(name, known)} - others == set()


def test_an_uninstall_knows_every_repository_that_a_bootstrap_adds():
    texts = "".join(file.read_text() for file in (PROJECT / "src/gpunode/plan/bootstrap").rglob("*.py"))
    names = {*re.findall(r'\bRepository\(\s*"([\w-]+)"', texts), *re.findall(r'(?m)^NAME = "(\w+)"', texts)}
    assert names == set(own_files.REPOSITORIES)
