"""CRI-O on a made-up host or tree."""

from gpunode.formats import toml
from tests.support.hosts import RUNTIME

CONFIG = "/etc/crio/crio.conf"
DIRECTORY = "/etc/crio/crio.conf.d"
OURS = f"{DIRECTORY}/99-gpunode.conf"
CRUN, CONMON = "/usr/libexec/crio/crun", "/usr/libexec/crio/conmon"
MONITOR = f'monitor_path = "{CONMON}"\n'
PACKAGED = (
    '[crio.runtime]\ndefault_runtime = "crun"\n\n'
    f'[crio.runtime.runtimes.crun]\nruntime_path = "{CRUN}"\nruntime_root = "/run/crun"\n{MONITOR}'
)


def handler(binary=RUNTIME, lines=MONITOR, name="nvidia"):
    return f'[crio.runtime.runtimes.{name}]\nruntime_path = "{binary}"\n{lines}'


def default(name):
    return f'[crio.runtime]\ndefault_runtime = "{name}"\n'


def install(host, config=PACKAGED, version="1.34.3", lines="", **flags):
    """As its packages lay it out, and running."""
    host.write(f"{DIRECTORY}/10-crio.conf", config).program(CRUN).program(CONMON)
    flags = {name.replace("_", "-"): value for name, value in flags.items()}
    process = {"pid": 7, "name": "crio", "program": "/usr/bin/crio", "folder": "/"}
    host.state["processes"].append({**process, "unit": "crio.service", "flags": flags})
    host.state["versions"]["/usr/bin/crio"] = f"crio version {version}"
    host.unit_state["kill_mode"] = "control-group"
    words = "".join(f" --{name}={value}" for name, value in flags.items())
    host.write("/etc/systemd/system/crio.service", f"[Service]\nExecStart=/usr/bin/crio{words}\n{lines}\n")
    return runs(host, version=version)


def runs(host, default="crun", version="1.34.3", reloaded=False, **binaries):
    host.runs(default, crun=CRUN, **binaries)
    host.live["facts"] = {"version": version, "reloaded": reloaded}
    return host


def pod(host, name, **details):
    usual = {"socket": "crio", "handler": "", "runtime": CRUN, "runtime_root": "/run/crun"}
    return host.pod(name, **{**usual, **details})


def runtime_table(text):
    return toml.parse(text)["crio"]["runtime"]
