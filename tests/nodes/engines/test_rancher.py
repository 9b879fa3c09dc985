"""Templates and drop-ins, judged by Go's text/template and the real containerd inside the stand-in."""

import pytest

from gpunode.formats import toml
from tests.support import real_files
from tests.support.hosts import K3S_DIRECTORY, RUNTIME, Tree
from tests.support.software.rancher import snippet

pytestmark = pytest.mark.lab

REAL_FILES = real_files.DIRECTORY / "k3s-tmpl"
ALL_GPUS = {"NVIDIA_VISIBLE_DEVICES": "all"}


def test_drop_ins_give_an_agent_a_handler_and_a_default_that_it_cannot_detect(boot):
    bench = boot("rke2-agent")
    directory, binary = "/srv/rke2/agent/etc/containerd", "/opt/bin/nvidia-container-runtime"
    pod = bench.node.start_pod("sleep", "600")
    status, report = bench.gpunode("apply", "-y", default_runtime=True)
    assert status == 0, report
    assert binary in bench.sh(f"cat {directory}/config-v3.toml.d/50-gpunode.toml")
    assert "nvidia" not in bench.sh(f"cat {directory}/config.toml")
    assert bench.node.pod("nvidia-smi", "-L", env=ALL_GPUS).stdout.count("UUID") == 2
    assert bench.is_running(pod)


def test_a_loaded_snippet_gives_way_to_the_base_and_its_default_stays(boot):
    bench = boot("k3s")
    bench.write(f"{K3S_DIRECTORY}/config.toml.tmpl", snippet())
    bench.sh("systemctl restart k3s")
    assert "cni" not in bench.sh(f"cat {K3S_DIRECTORY}/config.toml")
    status, report = bench.gpunode("apply", "-y")
    assert status == 0, report
    assert "cni" in bench.sh(f"cat {K3S_DIRECTORY}/config.toml")
    assert bench.node.pod("nvidia-smi", "-L", env=ALL_GPUS).stdout.count("UUID") == 2


def loaded(bench, text):
    """What containerd makes of the template once k3s has rendered it, and its CRI's containerd table."""
    bench.write(f"{K3S_DIRECTORY}/config.toml.tmpl", text)
    dump = f"/var/lib/rancher/k3s/data/current/bin/containerd -c {K3S_DIRECTORY}/config.toml config dump"
    config = toml.parse(bench.sh(f"timeout 60 systemctl restart k3s; {dump}"))
    plugins = config["plugins"]
    cri = plugins.get("io.containerd.cri.v1.runtime") or plugins["io.containerd.grpc.v1.cri"]
    return config, cri["containerd"]


@pytest.mark.parametrize(
    "scenario", ["operator-missing-mounts", "k3s"], ids=["containerd-1.7", "containerd-2"]
)
@pytest.mark.real_files
def test_other_projects_templates_get_the_default_and_nothing_else_moves(boot, tmp_path, scenario):
    bench, path, files = boot(scenario), f"{K3S_DIRECTORY}/config.toml.tmpl", sorted(REAL_FILES.iterdir())
    assert files
    for file in files:
        tree = Tree(tmp_path / file.name).program(RUNTIME).write(path, file.read_bytes())
        if blocked_reason := tree.finding("nvidia-not-default-runtime", default_runtime=True).blocked_reason:
            line, binary = "SystemdCgroup = {{ $.SystemdCgroup }}", 'BinaryName = "{{$v.BinaryName}}"'
            assert f"Add {line} under BinaryName" in blocked_reason
            tree.write(path, tree.read(path).replace(binary, f"{binary}\n{line}"))
        original = tree.contents()
        before, containerd = loaded(bench, tree.read(path))
        assert tree.apply(default_runtime=True).applied
        assert tree.plan(default_runtime=True).is_empty
        containerd["default_runtime_name"] = "nvidia"
        assert loaded(bench, tree.read(path))[0] == before
        assert bench.node.pod("nvidia-smi", "-L", env=ALL_GPUS).stdout.count("UUID") == 2
        tree.revert()
        assert tree.contents() == original
