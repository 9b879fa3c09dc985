"""gpunode's reading of daemon.json and of flags, against the real dockerd's."""

import subprocess

import pytest

from lab.cache.docker import dockerd_binary
from tests.support.hosts import RUNTIME, Tree
from tests.support.software.docker import DAEMON_JSON, WITH_NVIDIA

pytestmark = pytest.mark.lab

CASES = {
    "empty": (b"", ""),
    "mark-and-crlf": (b'\xef\xbb\xbf{\r\n\t"debug": false\r\n}', ""),
    "non-ascii": ('{"labels": ["site=Köln"]}'.encode(), ""),
    "latin-1": ('{"labels": ["site=Köln"]}'.encode("latin-1"), ""),
    "comment": (b'{\n# "debug": true\n}', ""),
    "last-comma": (b'{"debug": true,}', ""),
    "two-objects": (b'{"debug": true}\n' + WITH_NVIDIA.encode(), ""),
    "runtimes-twice": (b'{"runtimes": {"a": {"path": "/a"}}, "runtimes": {"b": {"path": "/b"}}}', ""),
    "runtimes-null": (b'{"runtimes": null}', ""),
    "quoted-switch": (b'{"live-restore": "true"}', ""),
    "hosts-twice": (b'{"hosts": ["unix:///run/x.sock"]}', "-H fd://"),
    "labels-twice": (b'{"labels": ["a=b"]}', "--label c=d"),
    "registries-twice": (b'{"insecure-registries": ["a:1"]}', "--insecure-registry b:1"),
    "pools-twice": (b'{"default-address-pools": []}', "--default-address-pool base=10.9.0.0/16,size=24"),
    "root-twice": (b'{"data-root": "/srv/d"}', "--data-root /srv/d"),
    "runtimes-by-flag-too": (b'{"runtimes": {"a": {"path": "/a"}}}', "--add-runtime b=/b"),
}


def accepts(tree, flags):
    command = [dockerd_binary(), "--validate", "--config-file", tree.path(DAEMON_JSON), *flags.split()]
    return (
        subprocess.run(command, capture_output=True, env={"PATH": str(dockerd_binary().parent)}).returncode
        == 0
    )


@pytest.mark.parametrize("case", CASES)
def test_gpunode_objects_to_what_dockerd_does_and_leaves_only_what_it_accepts(tmp_path, case):
    content, flags = CASES[case]
    tree = Tree(tmp_path).program(RUNTIME).write(DAEMON_JSON, content)
    tree.write("/etc/systemd/system/docker.service", f"[Service]\nExecStart=/usr/bin/dockerd {flags}\n")
    objects = bool(tree.rules() & {"docker-daemon-config-invalid", "config-file-invalid"})
    assert objects != accepts(tree, flags)
    status = tree.apply(default_runtime=True).status
    if tree.read_bytes(DAEMON_JSON) == content:
        assert (objects, status) == (True, "errors")
    else:
        assert (accepts(tree, flags), status) == (True, "changed")
