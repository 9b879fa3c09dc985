"""k0s and MicroK8s on a made-up host."""

import shutil
import time
from pathlib import Path

import lab
from tests.support.hosts import V2, V3

K0S_ROOT, DROP_INS = "/etc/k0s/containerd.toml", "/etc/k0s/containerd.d"
OURS = f"{DROP_INS}/50-gpunode.toml"
MARKER = "# k0s_managed=true\n"
OLD, NEW = "1.33.5", "1.36.2"

SNAP_UNIT = "snap.microk8s.daemon-containerd"
SNAP_DATA = "/var/snap/microk8s/current"
TEMPLATE, GENERATED = f"{SNAP_DATA}/args/containerd-template.toml", f"{SNAP_DATA}/args/containerd.toml"
PARTS = Path(lab.__file__).parent / "parts/microk8s"
STOCK = (PARTS / "var/snap/microk8s/100/args/containerd-template.toml").read_text()

# Each turns a file as a program writes it into one as a person might.
HABITS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "latin-1": lambda text: b"# caf\xe9\n" + text.encode(),
    "bom": lambda text: b"\xef\xbb\xbf" + text.encode(),
    "tabs and single quotes": lambda text: text.replace("  ", "\t").replace('"', "'").encode(),
}


def handler(version, binary, name="nvidia"):
    table = f"{V2 if version == 2 else V3}.containerd.runtimes.{name}"
    return f'[{table}]\nruntime_type = "io.containerd.runc.v2"\n[{table}.options]\nBinaryName = "{binary}"\n'


def default(version, name="nvidia"):
    return f'[{V2 if version == 2 else V3}.containerd]\ndefault_runtime_name = "{name}"\n'


def add_process(host, name, pid, program, unit, **flags):
    process = {"pid": pid, "name": name, "program": program, "folder": "/", "unit": unit, "flags": flags}
    host.state["processes"].append(process)


def k0s(host, release=NEW, command="worker", root=None, **drop_ins):
    """Running, with all of these files loaded."""
    unit, version = "k0s" + command.split()[0], 3 if release == NEW else 2
    host.write(K0S_ROOT, f"{MARKER}version = {version}\n" if root is None else root)
    host.path(DROP_INS).mkdir(exist_ok=True)
    for name, text in drop_ins.items():
        host.write(f"{DROP_INS}/{name}.toml", text)
    host._service(unit, f"/usr/local/bin/k0s {command}", f"v{release}+k0s.0", "")
    program = "/var/lib/k0s/bin/containerd"
    add_process(host, "containerd", 8, program, f"{unit}.service", config=K0S_ROOT)
    host.state["versions"][program] = f"containerd x {'2.3.1' if version == 3 else '1.7.28'} abc"
    return watcher_acts(host).start_now()


def watcher_acts(host):
    return host.write("/run/k0s/containerd.pid", str(time.time()))


def microk8s(host, template=STOCK, version="1.7.29"):
    shutil.copytree(PARTS, host.root, dirs_exist_ok=True)
    host.path(SNAP_DATA).symlink_to("100")
    host.write(TEMPLATE, template).write(GENERATED, "")
    if hasattr(host, "state"):
        program, config = "/snap/microk8s/100/bin/containerd", GENERATED.replace("current", "100")
        add_process(host, "containerd", 7, program, f"{SNAP_UNIT}.service", config=config)
        host.state["versions"][program] = f"containerd x v{version} abc"
        host.start_now()
    return host


def refresh(tree, revision):
    shutil.copytree(tree.path(SNAP_DATA).resolve(), tree.path(SNAP_DATA).with_name(revision))
    repoint(tree, revision)


def repoint(tree, revision):
    tree.path(SNAP_DATA).unlink()
    tree.path(SNAP_DATA).symlink_to(revision)


def hows(plan):
    return {unit: restart.how for unit, restart in plan.restarts.items()}
