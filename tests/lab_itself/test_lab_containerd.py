"""How the three real containerds read their files. The scenarios are built on these facts."""

import subprocess
from pathlib import Path

import pytest

from lab import containerd_binary

pytestmark = [pytest.mark.lab, pytest.mark.parametrize("version", ["1.6", "1.7", "2"])]

CRI = 'plugins."io.containerd.grpc.v1.cri"'
NVIDIA = f'[{CRI}.containerd.runtimes.nvidia]\nruntime_type = "io.containerd.runc.v2"\n'


def dump(version: str, directory: Path, text: str) -> str:
    (directory / "config.toml").write_text(text)
    command = [containerd_binary(version), "--config", directory / "config.toml", "config", "dump"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_drop_in_replaces_the_cri_section_before_version_2(version: str, tmp_path: Path) -> None:
    (tmp_path / "nvidia.toml").write_text(f"version = 2\n{NVIDIA}")
    root = f'version = 2\nimports = ["nvidia.toml"]\n[{CRI}.cni]\nconf_dir = "/my/cni"\n'
    effective = dump(version, tmp_path, root)
    assert "runtimes.nvidia]" in effective
    assert ("/my/cni" in effective) == (version == "2")


def test_a_lone_nvidia_table_displaces_runc_before_version_2(version: str, tmp_path: Path) -> None:
    assert ("runtimes.runc]" in dump(version, tmp_path, f"version = 2\n{NVIDIA}")) == (version == "2")


def test_version_2_ignores_cri_tables_in_a_file_with_no_version(version: str, tmp_path: Path) -> None:
    effective = dump(version, tmp_path, '[plugins.cri.cni]\nconf_dir = "/my/cni"\n')
    assert ("/my/cni" in effective) == (version != "2")
