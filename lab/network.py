"""A node's network: a namespace, with one veth pair to this machine and no route beyond it."""

import json
from ipaddress import IPv4Network
from pathlib import Path

from lab.cache.store import locked
from lab.commands import LabError, run

# Set aside for test networks by RFC 2544.
_POOL = IPv4Network("198.19.240.0/22")


class Network:
    def __init__(self, name: str) -> None:
        self.name = name
        self.namespace = Path("/run/netns", name)

    def create(self, of_process: int | None = None) -> str:
        """Return the node's address. The namespace is new, or that of a process."""
        with locked("network"):
            if of_process is None:
                run("ip", "netns", "add", self.name)
            else:
                run("ip", "netns", "attach", self.name, str(of_process))
            number, subnet = _free_subnet()
            outside, inside = subnet.hosts()
            link = f"gpulab{number}"
            run("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", self.name)
            run("ip", "address", "add", f"{outside}/30", "dev", link)
            run("ip", "link", "set", link, "up")
        run("ip", "-n", self.name, "address", "add", f"{inside}/30", "dev", "eth0")
        run("ip", "-n", self.name, "link", "set", "eth0", "up")
        run("ip", "-n", self.name, "link", "set", "lo", "up")
        return str(inside)

    def addresses(self) -> tuple[str, str]:
        """This machine's and the node's."""
        (link,) = json.loads(run("ip", "-n", self.name, "-json", "-4", "address", "show", "eth0"))
        outside, inside = IPv4Network(f"{link['addr_info'][0]['local']}/30", strict=False).hosts()
        return str(outside), str(inside)

    def reach(self, address: str) -> None:
        """Let the node reach this machine's end of another node's pair, through its own."""
        run("ip", "-n", self.name, "route", "replace", f"{address}/32", "via", self.addresses()[0])

    def add_local_address(self, address: str) -> None:
        run("ip", "-n", self.name, "address", "add", f"{address}/32", "dev", "lo", "scope", "host")

    def destroy(self) -> None:
        if not self.namespace.exists():
            return
        with locked("network"):
            # The kernel would take the pair away with the namespace, but only some time later.
            if "eth0" in _link_names("-n", self.name):
                run("ip", "-n", self.name, "link", "delete", "eth0")
            run("ip", "netns", "delete", self.name)


def _link_names(*ip_options: str) -> set[str]:
    return {link["ifname"] for link in json.loads(run("ip", *ip_options, "-json", "link"))}


def _free_subnet() -> tuple[int, IPv4Network]:
    links = _link_names()
    targets = (route["dst"] for route in json.loads(run("ip", "-json", "-4", "route")))
    routed = [IPv4Network(target) for target in targets if target != "default"]
    for number, subnet in enumerate(_POOL.subnets(new_prefix=30)):
        if f"gpulab{number}" not in links and not any(route.subnet_of(subnet) for route in routed):
            return number, subnet
    raise LabError(f"no free address in {_POOL}")
