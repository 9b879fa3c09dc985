"""The product on a lab node with its own kernel, where everything takes ten times as long or more."""

from lab.vm.machine import VirtualMachine
from tests.support.nodes import Bench


class KernelBench(Bench):
    seconds = 8 * VirtualMachine.patience_seconds  # A bootstrap builds a module and reboots.

    def modules(self):
        """The GPU drivers that are loaded."""
        loaded = self.sh("cut -d' ' -f1 /proc/modules").split()
        return sorted(name for name in loaded if name.startswith(("nvidia", "nouveau")))

    def card_owners(self):
        links = self.sh("readlink /sys/bus/pci/devices/0000:[3a][bf]:00.0/driver || true")
        return [link.rpartition("/")[2] for link in links.split()]

    def finding(self, rule, **settings):
        """The one that `doctor` has of this rule."""
        _, report = self.gpunode("doctor", **settings)
        found = [one for one in report["findings"] if one["rule"] == rule]
        assert len(found) == 1, report
        return found[0]

    def devices(self):
        """The number that each of the driver's nodes, and each link to one, leads to. A link may dangle."""
        paths = "/dev/nvidia* $(find /dev/char -lname '*nvidia*')"
        listing = self.sh(f"for path in {paths}; do echo $path $(stat -Lc %Hr:%Lr $path); done")
        entries = (line.partition(" ") for line in listing.splitlines())
        return {path: number for path, _, number in entries if "*" not in path}
