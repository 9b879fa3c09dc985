"""The files of dnf 5, as its manual and source lay them out."""

from gpunode.onhost.collect import base_packages, base_sources
from gpunode.onhost.system.tree import Tree

LOCKS = """version = "1.0"
[[packages]]
name = "moby-engine"
comment = "Added by 'versionlock add' command"
[[packages.conditions]]
key = "evr"
comparator = "="
value = "29.9.3-1.fc44"

[[packages]]
name = "containerd"
[[packages.conditions]]
key = "evr"
comparator = "!="
value = "2.4.1-1.fc44"
"""
LIST = '<name>moby-engine</name><arch>x86_64</arch><version epoch="0" ver="29.9.3" rel="1.fc44"/>'


def test_a_lock_is_a_hold_and_an_exclusion_is_not(host):
    host.write("/etc/dnf/versionlock.toml", LOCKS)
    found = base_packages.of_rpm(Tree(str(host.root)), "moby-engine 29.9.3-1.fc44\ncontainerd 2.4.2-1.fc44\n")
    assert {name: one["is_held"] for name, one in found.items()} == {"moby-engine": True, "containerd": False}


def test_its_cache_is_read(host):
    host.write("/etc/yum.repos.d/a.repo", "[a]\nbaseurl=http://a\n")
    host.write("/var/cache/libdnf5/a-0123456789abcdef/repodata/0-primary.xml", LIST)
    found = base_sources.describe(Tree(str(host.root)), "dnf", "x86_64")
    assert (found["offered"], found["sources"][0]["is_read"]) == ({"moby-engine": ["29.9.3-1.fc44"]}, True)
