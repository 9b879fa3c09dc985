"""The node with its own kernel, under Debian's SELinux policy in enforcing mode."""

import shutil
from functools import partial
from pathlib import Path

from lab.cache.store import cached
from lab.disk import Disk
from lab.scenarios import vm
from lab.vm import system
from lab.vm.chroot import run_in

_LAB = Path(__file__).parent.parent
_MODULE = _LAB / "stand_ins/container-selinux.cil"
_LABELLER = _LAB / "parts/vm-selinux/usr/lib/gpunode-lab/imaging.d/90-labels"
_BUILD = f"semodule --noreload --install /{_MODULE.name}\nrm /{_MODULE.name}\n"

_base = partial(system.base, ["selinux-policy-default", "policycoreutils"])


def _labelled_system() -> Path:
    """A layer with the lab's policy. It has a copy of every file, since a label copies its file up."""

    def build(out: Path) -> None:
        shutil.copy(_MODULE, out)
        run_in([_base()], out, _BUILD + _LABELLER.read_text())

    return cached("vm-selinux", [str(_base()), _BUILD, _MODULE, _LABELLER], build)


def _install(disk: Disk) -> None:
    disk.layers.insert(0, _labelled_system())
    vm.install_working_node(disk)
    disk.add_part("vm-selinux")
    _add_to(disk.locate("/boot/grub/grub.cfg"), "root=/dev/vda", " security=selinux enforcing=1")
    _add_to(disk.locate("/etc/containerd/config.toml"), '.v1.cri"]\n', "enable_selinux = true\n")


def _add_to(file: Path, after: str, text: str) -> None:
    file.write_text(file.read_text().replace(after, after + text))


SCENARIOS = {"vm-selinux": vm.scenario(_install, base=_base)}
