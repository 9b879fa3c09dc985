"""Files put into a tree, from a server on loopback and with keys that gpg made; and the wait for a reboot."""

import base64
import hashlib
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from gpunode.errors import HostError
from gpunode.fleet.install import controller_files, executor, files, reboot
from gpunode.fleet.install.executor import HostInstaller
from gpunode.fleet.install.stage_planner import OutdatedError
from gpunode.fleet.session import settings_from
from gpunode.model.settings import Settings
from gpunode.plan.bootstrap.actions import Fetch, MoveAside, PutFile, Reboot, RunCommand
from gpunode.transport import script as shell
from gpunode.transport.script import Result
from lab.packages import signing
from tests.support.hosts import Tree

NO_LOCK = SimpleNamespace(fence="")
BINARY = bytes(range(256)) * 5
SHA256 = hashlib.sha256(BINARY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.logins[self.path] = self.headers["Authorization"]
        body = {"/k3s": BINARY, "/cut": BINARY, "/sums": f"{'0' * 64}  not-k3s\n{SHA256} *k3s\n".encode()}
        self.send_response(302 if self.path == "/moved" else 200 if self.path in body else 404)
        self.send_header("Location", "/k3s")
        self.send_header("Content-Length", str(len(body.get(self.path, b"")) + (self.path == "/cut")))
        self.end_headers()
        self.wfile.write(body.get(self.path, b""))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.logins, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "tree")


def test_a_download_is_checked_and_its_login_follows_no_redirect(tree, site):
    settings = settings_from({"gpu_k3s_source": site.url.replace("//", "//me:pw@")})
    files.fetch(tree, Fetch(f"{site.url}/k3s", "/bin/k3s", 0o755, checksums=f"{site.url}/sums"), settings)
    assert (tree.read_bytes("/bin/k3s"), tree.path("/bin/k3s").stat().st_mode & 0o777) == (BINARY, 0o755)
    files.fetch(tree, Fetch(f"{site.url}/moved", "/bin/k3s", sha256=SHA256), settings)
    assert (site.logins["/moved"], site.logins["/k3s"]) == (
        f"Basic {base64.b64encode(b'me:pw').decode()}",
        None,
    )


@pytest.mark.parametrize(
    ("name", "checks", "words"),
    [
        ("k3s", {"sha256": "0" * 64}, f"checksum {SHA256}, not 000"),
        ("cut", {}, "ended early"),
        ("gone", {}, "404"),
        ("k3s", {"fingerprints": ("A" * 40,)}, "not a file of public keys"),
    ],
)
def test_a_bad_download_leaves_the_old_file_and_no_other(tree, site, name, checks, words):
    before = tree.write("/bin/k3s", "old").files()
    with pytest.raises(HostError, match=words):
        files.fetch(tree, Fetch(f"{site.url}/{name}", "/bin/k3s", **checks), Settings())
    assert tree.files() == before


def test_a_proxy_that_is_down_is_named_without_its_login(tree, site, monkeypatch):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, "")  # Has them restored: the host's code runs in this process.
    settings = settings_from({"gpu_proxy": "http://me:pw@127.0.0.1:1"})
    monkeypatch.delenv("NO_PROXY", raising=False)
    with pytest.raises(HostError, match=r"downloaded, with gpu_proxy set: \S+ \S+ Connection refused$"):
        files.fetch(tree, Fetch(f"{site.url}/k3s", "/bin/k3s", sha256=SHA256), settings)


def test_an_upload_comes_in_parts(tree, tmp_path, monkeypatch):
    monkeypatch.setattr(controller_files, "CHUNK_BYTES", 500)
    (tmp_path / "k3s").write_bytes(BINARY)
    files.fetch(tree, Fetch(str(tmp_path / "k3s"), "/bin/k3s", sha256=SHA256), Settings())
    assert (tree.files(), tree.requests) == ({tree.path("/bin/k3s"): BINARY}, 4)


@pytest.mark.lab
def test_a_key_is_taken_only_alone_and_gpg_reads_what_is_written(tree, tmp_path):
    ours, stranger = signing.key(), signing.key("stranger")
    trusted = {"fingerprints": (ours.fingerprint,)}
    for path in ("/key.asc", "/key.gpg"):
        files.fetch(tree, Fetch(str(ours.public), path, **trusted), Settings())
        with stranger.home() as home:
            assert ours.fingerprint in signing.gpg(home, "--with-colons", "--show-keys", str(tree.path(path)))
    (tmp_path / "both").write_text(ours.public.read_text() + stranger.public.read_text())
    with pytest.raises(HostError, match=f"holds the key {stranger.fingerprint}"):
        files.fetch(tree, Fetch(str(tmp_path / "both"), "/other.asc", **trusted), Settings())


@pytest.mark.lab
def test_a_wrong_key_on_the_controller_is_known_before_any_change():
    ours, stranger = signing.key(), signing.key("stranger")
    controller_files.check(Fetch(str(ours.public), "/key.asc", fingerprints=(ours.fingerprint,)))
    for source, words in ((stranger.public, "holds the key"), ("~no-such-user/key", "cannot be read")):
        with pytest.raises(HostError, match=words):
            controller_files.check(Fetch(str(source), "/key.asc", fingerprints=(ours.fingerprint,)))


def test_no_file_of_the_users_is_lost(tree):
    tree.write("/a.list", "edited", 0o640).write("/a.off", "earlier")
    with pytest.raises(HostError, match="has changed since the plan"):
        files.put(tree, PutFile("/a.list", "new", "as planned"))
    files.put(tree, PutFile("/a.list", "new", "edited"))
    files.move_aside(tree, MoveAside("/a.list", "/a.off"))
    assert {path.name: text for path, text in tree.files().items()} == {
        "a.off": b"earlier",
        "a.1.off": b"new",
    }
    assert tree.path("/a.1.off").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("goes_down", "words"), [(True, "no route"), (False, "the same boot id")])
def test_only_a_new_boot_id_proves_a_reboot(monkeypatch, goes_down, words):
    class Link:
        was_told = False

        def run_script(self, script, seconds=None):
            if self.was_told and goes_down:
                raise HostError("no route")
            self.was_told |= "reboot" in script
            return Result(0, "the-old-id\n")

    monkeypatch.setattr(reboot, "POLL_SECONDS", 0)
    with pytest.raises(HostError, match=f"did not come back.*{words}"):
        reboot.reboot(Link(), "", 0)


def test_a_reboot_that_could_not_be_ordered_is_not_waited_for():
    class Link:
        def run_script(self, script, seconds=None):
            return Result(1, "the lock is lost") if "reboot" in script else Result(0, "the-old-id\n")

    with pytest.raises(HostError, match=r"^the lock is lost$"):
        reboot.reboot(Link(), "", 900)


def test_no_reboot_cuts_into_another_package_managers_work(monkeypatch):
    class Link:
        def run_script(self, script, seconds=None):
            assert "reboot" not in script
            return Result(0, next(holders))

    monkeypatch.setattr(executor, "RETRY_SECONDS", 0)
    holders, said = iter(["unattended-upgr (pid 7)\n"] * 2 + [""]), []
    with pytest.raises(OutdatedError):
        HostInstaller(Link(), NO_LOCK, Settings(), said.append).perform(Reboot(""))
    assert said == ["waiting up to 600 s for the package lock: unattended-upgr (pid 7)"]


class Shell:
    """A real sh, with gpunode's directory moved, no systemd, and a package manager that is never at work."""

    def __init__(self, directory):
        self.directory, self.limits, self.dies_after = directory, [], None

    def run_script(self, script, seconds=300):
        if "lslocks" in script:
            return Result(0, "")
        self.limits.append(seconds)
        if len(self.limits) == self.dies_after:
            raise HostError(f"the host gave no answer in {seconds} seconds")
        script = script.replace(shell.DIRECTORY, str(self.directory)).replace("systemd-run", "false")
        done = subprocess.run(
            ["sh"], input=script, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        return Result(done.returncode, done.stdout)

    def perform(self, script, **settings):
        HostInstaller(self, NO_LOCK, settings_from(settings), print).perform(
            RunCommand(("sh", "-c", script), "")
        )


@pytest.fixture
def sh(tmp_path, monkeypatch):
    monkeypatch.setattr(shell, "PULSE_SECONDS", 0.2)
    return Shell(tmp_path)


def test_a_long_step_is_followed_with_short_commands_so_that_a_dead_host_is_noticed(sh):
    with pytest.raises(HostError, match=r"^at last$"):
        sh.perform("sleep 1; echo at last; exit 3")
    assert len(sh.limits) > 1 and max(sh.limits) <= 300

    sh.limits, sh.dies_after = [], 2
    with pytest.raises(HostError, match=r"no answer.*keeps running on the host"):
        sh.perform(f"sleep 1; touch {sh.directory}/ended")
    assert sh.run_script(shell.awaited(20)).status == 0 and (sh.directory / "ended").exists()


def test_a_step_that_is_killed_is_no_success(sh):
    sh.perform("true")
    with pytest.raises(HostError, match="was killed"):
        sh.perform("kill -9 0")  # Its own process group, in its own session.


def test_a_failure_shows_the_last_words_but_no_secret(sh):
    secrets = {"gpu_proxy": "http://me:p%2Fw@proxy", "gpu_k3s_token": "K10abc::server:opensesame"}
    with pytest.raises(HostError) as caught:
        sh.perform(
            'seq 99; echo "407 from $http_proxy, given p/w, p%2Fw"; printf "%0495dopensesame" 0; false',
            **secrets,
        )
    *noise, words, long = str(caught.value).splitlines()
    assert (len(noise), words, long[495:]) == (13, "407 from http://proxy, given ***, ***", "***")
