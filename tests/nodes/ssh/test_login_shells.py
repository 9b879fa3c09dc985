"""Login shells and their start-up files, and what becomes of the sudo password under them."""

import pytest

import lab
from lab.cache.shells import shells_tree
from tests.support.fleets import replay_answers, reports
from tests.support.nodes import run, write_inventory

pytestmark = pytest.mark.lab

# Debian's bash reads ~/.bashrc for a command over SSH.
START_UP = {
    "exec": "exec sh",
    "exec-later": "[ -e ~/seen ] && exec timeout 1 tee ~/read >&2; touch ~/seen",
    "traced": "set -x",
    "joined": "exec 2>&1",
    "silenced": "exec 2>/dev/null",
    "chatty": "echo welcome; echo 'Password:' >&2",
}


def add_user(bench, name, shell="/bin/bash", start_up=""):
    bench.sh(f"useradd -m -s {shell} -G sudo {name}; echo {name}:{lab.SUDO_PASSWORD} | chpasswd")
    bench.write(f"/home/{name}/.bashrc", start_up + "\n")
    return {**bench.node.host_data, "ssh_user": name, "_sudo_password": lab.SUDO_PASSWORD}


@pytest.mark.extended
def test_every_login_shell_works(boot, tmp_path):
    bench = boot("containerd-1.7", overlay=shells_tree())
    hosts = {shell: add_user(bench, shell, f"/usr/bin/{shell}") for shell in ("fish", "tcsh", "zsh", "dash")}
    bench.sh("usermod -s /usr/bin/fish root")
    hosts["root-fish"] = {**hosts["tcsh"], "_use_sudo_login": True}
    hosts["su-fish"] = {**bench.node.host_data, "_su_user": "root"}
    found = reports(run("gpunode", "plan", write_inventory(tmp_path / "i.py", hosts), "--json"))
    assert {one["status"] for one in found.values()} == {"pending"}, found


def test_only_a_sudo_that_asks_gets_the_password_and_nothing_shows_it(boot, tmp_path):
    bench = boot("containerd-1.7")
    replay_answers(bench)
    hosts = {name: add_user(bench, name, start_up=text) for name, text in START_UP.items()}
    hosts["exec-without"] = {**hosts["exec"], "_sudo_password": ""}
    hosts["wrong"] = {**hosts["chatty"], "_sudo_password": "not-the-password"}
    inventory, page = write_inventory(tmp_path / "i.py", hosts), tmp_path / "page.html"

    done = run("gpunode", "plan", inventory, "--json", "--html", page)
    found = reports(done)
    assert [name for name in hosts if found[name]["status"] == "pending"] == [
        "traced",
        "joined",
        "silenced",
        "chatty",
    ]
    assert all("start-up files" in found[name]["message"] for name in hosts if "exec" in name), found
    assert "sudo refused" in found["wrong"]["message"]
    assert bench.sh("cat /home/exec-later/read") == ""
    assert bench.sh("journalctl --sync; journalctl -q | grep -c 'sudo:auth): authentication failure'") == "1"

    shown = done.stdout + done.stderr + page.read_text()
    (own := tmp_path / "own.py").write_text(
        "from pyinfra import host\nfrom gpunode import deploys, facts\n"
        "host.get_fact(facts.Gpus, _sudo_password=host.data.get('_sudo_password'), _ignore_errors=True)\n"
        "deploys.bootstrap()\n"
    )
    few = ("--limit", "exec", "--limit", "chatty")
    done = run("pyinfra", inventory, own, "-y", "-vvv", "--debug", "--debug-operations", *few)
    assert "Loaded fact" in done.stderr and "StateOperationHostData" in done.stderr
    assert lab.SUDO_PASSWORD not in shown + done.stdout + done.stderr
