"""`plan --out` and `apply --plan`, on a tree of files."""

import hashlib
import json
import time

import pytest

from gpunode.fleet.saved import document
from gpunode.fleet.saved.document import SavedHost
from gpunode.onhost.redact import masking
from gpunode.transport import documents
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG, V2
from tests.support.reports import command_line

DROP_IN = "/etc/containerd/conf.d/10-auth.toml"
CONFIG = 'version = 2\nimports = ["/etc/containerd/conf.d/*.toml"]\n'
LOGIN = f'[{V2}.registry.configs."r.example".auth]\npassword = "hunter2"\n'
DEBUG = 'gpu_toolkit_config={"nvidia-container-runtime.log-level": "debug"}'


class Site:
    """A tree that lacks the nvidia runtime, and the file of its plan."""

    def __init__(self, tree, file, gpunode):
        self.tree, self.file, self.gpunode = tree, file, gpunode
        tree.program(RUNTIME).write(CONTAINERD_CONFIG, CONFIG + LOGIN).write(DROP_IN, "version = 2\n")
        tree.write(TOOLKIT_CONFIG, '[site]\ntoken = "hunter2"\n')

    def run(self, command, *words, data=()):
        flags = [word for pair in data for word in ("--data", pair)]
        return self.gpunode(command, "--root", self.tree.root, *words, *flags)

    def save(self, *data):
        status = self.run("plan", "--out", self.file, data=data)[0]
        time.sleep(0.02)  # File times are coarser than the clock.
        return status

    def apply(self, *data):
        status, out, _ = self.run("apply", "--plan", self.file, "-y", "--json", data=data)
        return status, json.loads(out)

    def refusal(self):
        before = self.tree.files()
        status, said = self.apply()
        (host,) = said["hosts"]
        assert (status, host["outcome"], host["changes"], self.tree.files()) == (1, "refused", [], before)
        return host["message"]

    def error(self, *data):
        before = self.tree.files()
        status, said = self.apply(*data)
        assert (status, said["hosts"], self.tree.files()) == (1, [], before)
        return said["error"]

    def edit(self, change):
        """Edit the host's entry, and mend the checksum."""
        ((name, host),) = document.read(str(self.file)).items()
        entry = host.model_dump()
        change(entry)
        self.file.write_bytes(document.encoded({name: SavedHost(**entry)}))


@pytest.fixture
def site(tree, tmp_path, capsys, monkeypatch):
    return Site(tree, tmp_path / "plan.json", command_line(capsys, monkeypatch))


def test_it_is_applied_with_the_settings_that_it_was_made_with_and_only_once(site):
    assert site.save("gpu_default_runtime=true", DEBUG) == 2
    before = site.tree.files()
    assert site.run("apply", "--plan", site.file, "--dry")[0] == 2 and site.tree.files() == before
    assert site.apply()[0] == 0
    assert 'default_runtime_name = "nvidia"' in site.tree.read(CONTAINERD_CONFIG)
    assert "hunter2" in site.tree.read(CONTAINERD_CONFIG) and '"debug"' in site.tree.read(TOOLKIT_CONFIG)
    after = site.tree.files()
    status, said = site.apply()
    assert (status, site.tree.files()) == (0, after)
    assert "no longer needs any of the changes in the saved plan" in said["hosts"][0]["message"]


def test_the_order_of_a_mappings_keys_does_not_matter(site):
    site.tree.write(DROP_IN, "version = 2\n").write(CONTAINERD_CONFIG, "version = 2\n")
    login = {"registry": {"configs": {"r.example": {"auth": {"username": "me", "password": "hunter2"}}}}}
    own = {"plugins": {"io.containerd.grpc.v1.cri": {**login, "sandbox_image": "r.example/pause:1"}}}
    containerd = f"gpu_containerd_config={json.dumps({**own, 'debug': {'level': 'warn'}})}"
    toolkit = {"nvidia-container-runtime.log-level": "debug", "nvidia-container-cli.load-kmods": False}
    assert site.save(containerd, f"gpu_toolkit_config={json.dumps(toolkit)}") == 2
    assert "hunter2" not in site.file.read_text()
    assert site.apply(containerd)[0] == 0 and "hunter2" in site.tree.read(CONTAINERD_CONFIG)


def test_it_holds_the_diffs_but_no_secret_and_is_the_same_in_every_run(site, monkeypatch):
    secrets = ("gpu_k3s_token=hunter2", "gpu_proxy=http://me:hunter2@proxy:3128", DEBUG)
    site.save(*secrets)
    first = site.file.read_text()
    monkeypatch.setattr(masking, "run_key", "another run's")
    masking.mask.cache_clear()
    site.save(*reversed(secrets))
    masking.mask.cache_clear()
    assert site.file.read_text() == first and site.file.stat().st_mode & 0o777 == 0o600
    assert json.dumps(f'+BinaryName = "{RUNTIME}"') in first
    assert "hunter2" not in first and not masking.PLACEHOLDER.search(first)
    assert not any(hashlib.sha256(content).hexdigest() in first for content in site.tree.files().values())


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (CONTAINERD_CONFIG, CONFIG + LOGIN.replace("hunter2", "hunter3")),
        (TOOLKIT_CONFIG, '[site]\ntoken = "hunter3"\n'),
        (CONTAINERD_CONFIG, "version = ["),
        (DROP_IN, "version = 2\n# A note.\n"),
        ("/etc/containerd/conf.d/20-new.toml", "version = 2\n"),
        (DROP_IN, None),
    ],
)
def test_a_changed_input_is_named(site, path, text):
    site.save(DEBUG)
    site.tree.path(path).unlink() if text is None else site.tree.write(path, text)
    assert f"was saved: {path}." in site.refusal()


def test_a_file_that_the_plan_does_not_rest_on_may_change(site):
    site.save()
    site.tree.write("/var/log/containerd.log", "a line\n").write("/etc/motd", "Hello\n")
    assert site.apply()[1]["hosts"][0]["status"] == "changed"


def test_a_later_run_is_noticed_even_if_it_was_reverted(site):
    site.save()
    assert site.tree.apply().applied and site.tree.revert().applied
    assert "Another gpunode run has worked on this host since the plan was saved." in site.refusal()


def test_a_host_that_was_healthy_is_not_changed(site):
    site.tree.apply()
    assert site.save() == 0 and site.apply()[0] == 0
    site.tree.write(CONTAINERD_CONFIG, CONFIG)
    assert (
        "It needed no change when the plan was saved. These changes were not in the plan: "
        f"file {CONTAINERD_CONFIG}." in (site.refusal())
    )


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda host: host["actions"].pop(), "were not in the plan"),
        (lambda host: host["actions"].clear(), "were not in the plan"),
        (lambda host: host["actions"][0]["diff"].pop(), "would now be different"),
        (lambda host: host["actions"][0]["diff"].append("+evil = true"), "would now be different"),
        (lambda host: host["actions"].append({**host["actions"][0], "diff": ["+x"]}), "no longer be made"),
        (lambda host: host["actions"].append({"kind": "file", "subject": "/etc/shadow"}), "/etc/shadow"),
        (lambda host: host["settings"].update(gpu_default_runtime=True), "would now be different"),
        (lambda host: host["inputs"].clear(), CONTAINERD_CONFIG),
        (lambda host: host["machines"].clear(), "another host"),
        (lambda host: host.update(unread=True), "could not be read when"),
    ],
)
def test_an_edit_with_a_mended_checksum_changes_nothing(site, edit, said):
    site.save(DEBUG)
    site.edit(edit)
    assert said in site.refusal()


@pytest.mark.parametrize(
    "setting",
    [
        {"gpu_kubeconfig": "/no/such/kubeconfig"},
        {"gpu_toolkit_repo_key": "/no/such/key"},
        {"gpu_plan": "other.json"},
        {"_sudo": True},
        {"gpu_allow": ["everything"]},
    ],
)
def test_a_setting_that_is_never_saved_is_not_taken_from_the_file(site, setting):
    site.save()
    site.edit(lambda host: host["settings"].update(setting))
    assert f"{site.file} has " in site.error()


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: "", "is not a saved plan"),
        (lambda text: text[:200], "is damaged"),
        (lambda text: "[" * 100_000, "nested more than"),
        (lambda text: '{"schema": 1, "hosts": []}', "not written by `gpunode plan --out`"),
        (lambda text: text.replace("BinaryName", "BinaryNamf"), "checksum does not match"),
        (lambda text: text.replace('"actions"', '"actions": [], "actions"'), "same key twice"),
        (lambda text: text.replace('"kind"', '"sort"'), "actions.0"),
        (lambda text: text.replace('_plan": 1', '_plan": 2'), "a plan of format 2"),
        (lambda text: text.replace('_version": "', '_version": "9'), "from gpunode 9"),
    ],
)
def test_a_bad_file_ends_the_run_before_any_host_is_read(site, damage, said):
    site.save()
    site.file.write_text(damage(site.file.read_text()))
    assert said in site.error()


def test_a_missing_file_and_a_plan_for_other_hosts(site):
    assert "cannot be read: No such file" in site.error()
    site.file.write_bytes(document.encoded({"gpu-07": SavedHost()}))
    assert f"is a plan for gpu-07, and not for {site.tree.root}." in site.error()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_may_be_saved_again_in_another_layout(site, encoding):
    site.save(DEBUG)
    text = json.dumps(json.loads(site.file.read_text()), indent="\t", sort_keys=True)
    site.file.write_text(text, encoding=encoding, newline="\r\n")
    assert site.apply()[0] == 0


def test_data_must_agree_with_the_plan_and_bring_what_it_does_not_hold(site):
    site.save("gpu_default_runtime=true", "gpu_k3s_token=hunter2")
    assert "was made with gpu_k3s_token" in site.error()
    assert "--data gpu_allow differs" in site.error("gpu_k3s_token=hunter2", "gpu_allow=disrupt")
    assert site.apply("gpu_k3s_token=hunter2", "gpu_default_runtime=yes")[0] == 0


@pytest.mark.parametrize("words", [["revert", "-y"], ["doctor"], ["plan", "--out"]])
def test_other_commands_refuse_it(site, words):
    site.save()
    saved = site.file.read_bytes()
    status, _, errors = site.run(*words, *[site.file] * ("--out" in words), data=[f"gpu_plan={site.file}"])
    assert (status, site.file.read_bytes()) == (1, saved) and "gpu_plan can be used only with" in errors


def test_plan_shows_what_it_would_do_now(site):
    site.save(DEBUG)
    status, out, _ = site.run("plan", data=[f"gpu_plan={site.file}"])
    assert status == 2 and '+log-level = "debug"' in out


def test_an_empty_name_is_not_taken_for_no_plan(site):
    before = site.tree.files()
    assert site.run("apply", "-y", "--plan", "")[0] == site.run("apply", "-y", data=["gpu_plan="])[0] == 1
    assert site.tree.files() == before


def test_a_plan_from_a_snapshot_can_be_applied(site, tmp_path):
    site.run("snapshot", "-o", tmp_path / "snapshots")
    assert site.gpunode("plan", "--snapshot", tmp_path / "snapshots", "--out", site.file)[0] == 2
    assert site.apply()[1]["hosts"][0]["status"] == "changed"


def test_the_path_is_checked_first_and_a_failed_run_leaves_no_plan(site, monkeypatch):
    status, out, errors = site.run("plan", "--out", site.file / "below")
    assert (status, out) == (1, "") and "cannot be written" in errors
    assert "the same file" in site.run("plan", "--out", site.file, "--html", site.file)[2]
    assert site.save() == 2 and site.save("gpu_cuont=1") == 1 and not site.file.exists()
    site.save()
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 100)
    assert "plan fewer hosts" in site.run("plan", "--out", site.file)[2] and not site.file.exists()
