"""gpunode as a stranger gets it: installed outside the checkout, with nothing of the checkout in reach."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import tomli
from packaging.requirements import Requirement
from packaging.version import Version

import lab
from lab.cache import conda
from tests.support.nodes import BIN
from tests.support.project import PROJECT

METADATA = tomli.loads((PROJECT / "pyproject.toml").read_text())["project"]
LOCKED = ("--constraint", PROJECT / "requirements-dev.txt")


def must(*command, cwd=None, status=0, **variables):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 600}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=inherited | variables, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


class Installed:
    def __init__(self, directory, python, *requirements):
        self.bin, self.site = directory / "venv/bin", directory / "site"
        must(BIN / "uv", "venv", "--python", python, self.bin.parent, cwd=directory.parent)
        must(BIN / "uv", "pip", "install", "--python", self.bin / "python", *requirements, cwd=directory)
        must(self.bin / "gpunode", "init", self.site, cwd=directory)
        for program in ("ssh", "ssh-keygen"):  # The only others that a controller needs.
            (self.bin / program).symlink_to(shutil.which(program))

    def run(self, program, *arguments, status=0):
        return must(self.bin / program, *arguments, cwd=self.site, status=status, PATH=str(self.bin))

    def versions(self):
        listed = must(BIN / "uv", "pip", "list", "--quiet", "--format=json", "--python", self.bin / "python")
        return {one["name"]: Version(one["version"]) for one in json.loads(listed)}

    def repairs(self, bench, *target):
        """With the command line and then with the deploys, and leaves the node broken again."""
        shutil.copy(bench.node.inventory, self.site / "inventory.py")
        assert not bench.lists_gpus()
        self.run("gpunode", "apply", *target, "-y", "--html", "report.html")
        assert bench.lists_gpus() and "runtime-not-registered" in (self.site / "report.html").read_text()
        self.run("pyinfra", "inventory.py", "deploys/revert.py", "-y")
        assert not bench.lists_gpus()
        self.run("pyinfra", "inventory.py", "deploys/gpu_node.py", "-y")
        assert bench.lists_gpus()
        self.run("pyinfra", "inventory.py", "deploys/verify.py", "-y")
        self.run("gpunode", "revert", *target, "-y")


@pytest.fixture
def repository(tmp_path):
    """The working tree, committed."""
    copy = tmp_path / "repository"
    for name in must(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=PROJECT
    ).splitlines():
        if os.path.lexists(PROJECT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, copy / name, follow_symlinks=False)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "--all"], ["commit", "--message=test"]):
        must(*git, *arguments, cwd=copy, GIT_CONFIG_GLOBAL=os.devnull)
    return copy


def built_wheel(repository):
    """uv builds it from the sdist, so that is whole too."""
    must(BIN / "uv", "build", "--no-build-isolation", "--python", sys.executable, cwd=repository)
    (wheel,) = (repository / "dist").glob("*.whl")
    return wheel


def test_the_wheel_has_the_package_the_templates_and_the_starter_and_nothing_else(repository):
    def files(*patterns, under=repository):
        return {
            str(path.relative_to(under)) for one in patterns for path in under.glob(one) if path.is_file()
        }

    shipped = {f"gpunode/shipped/{name}" for name in files("templates/**/*", "deploys/*", "inventory.py")}
    names = {
        name for name in zipfile.ZipFile(built_wheel(repository)).namelist() if ".dist-info/" not in name
    }
    assert names == files("gpunode/**/*", under=repository / "src") | shipped


def ansible_inventory(node):
    """The node is also the jump host, under its name in its SSH config."""
    data = node.host_data
    return f"""\
[gpu]
gpu-01 ansible_host={data["ssh_hostname"]} gpu_count=2
[gpu:vars]
ansible_user={lab.PASSWORD_USER}
ansible_ssh_private_key_file={data["ssh_key"]}
ansible_become=true
ansible_become_password={lab.SUDO_PASSWORD}
ansible_ssh_common_args=-F {node.ssh_config} -J {node.name}
ansible_ssh_extra_args=-o UserKnownHostsFile={data["ssh_known_hosts_file"]}
[windows]
desk.invalid ansible_connection=winrm
"""


@pytest.mark.lab
@pytest.mark.conda
@pytest.mark.extended
def test_the_wheel_repairs_a_node_on_the_oldest_python_and_dependencies(boot, repository, tmp_path):
    # Only what pyproject.toml lists is direct; to uv, what a wheel requires is not.
    lowest = ("--resolution", "lowest-direct", "--requirement", repository / "pyproject.toml")
    wheel = built_wheel(repository)
    oldest = Installed(tmp_path / "oldest", conda.python("3.10"), *lowest, "--extra=ansible", wheel)
    assert f"Python {METADATA['requires-python'].removeprefix('>=')}." in oldest.run("python", "--version")
    claimed = map(Requirement, METADATA["dependencies"] + METADATA["optional-dependencies"]["ansible"])
    floors = {
        one.name.replace(".", "-"): Version(bound.version)
        for one in claimed
        for bound in one.specifier
        if bound.operator == ">="
    }
    assert {name: version for name, version in oldest.versions().items() if name in floors} == floors

    bench = boot("containerd-1.7")
    (oldest.site / "hosts.ini").write_text(ansible_inventory(bench.node))
    oldest.repairs(bench, "hosts.ini", "--limit", "gpu")
    address = bench.node.host_data["ssh_hostname"]
    assert f"publickey for {lab.PASSWORD_USER} from {address} " in bench.sh("journalctl --identifier sshd")


@pytest.mark.lab
@pytest.mark.conda
@pytest.mark.extended
def test_python_313_repairs_a_node_and_trusts_what_kubectl_trusts(boot, repository, tmp_path):
    """From 3.13 on, Python and urllib3 by default refuse an authority that lacks `keyUsage`."""
    newer = Installed(tmp_path / "newer", conda.python("3.13"), *LOCKED, f"{built_wheel(repository)}[dev]")
    assert "Python 3.13." in newer.run("python", "--version")
    newer.repairs(boot("containerd-1.7"), "inventory.py")
    trust = "tests/cluster/test_like_kubectl.py::test_a_server_is_trusted_where_kubectl_trusts_it"
    assert "skipped" not in must(newer.bin / "pytest", "--quiet", trust, cwd=repository)


@pytest.mark.lab
@pytest.mark.extended
def test_the_git_url_repairs_a_node(boot, repository, tmp_path):
    installed = Installed(tmp_path / "git", sys.executable, *LOCKED, f"git+{repository.as_uri()}")
    assert "Candidate: gpu-lost-on-cgroup-update" in installed.run(
        "gpunode", "explain", "NVML: Unknown Error"
    )
    (installed.site / "hosts.ini").write_text("a.invalid\n")
    assert "with its extra `ansible`" in installed.run("gpunode", "plan", "hosts.ini", status=1)
    installed.repairs(boot("containerd-1.7"), "inventory.py")
