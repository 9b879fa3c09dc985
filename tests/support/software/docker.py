"""A made-up dockerd on a made-up host."""

from tests.support.hosts import RUNTIME

DAEMON_JSON = "/etc/docker/daemon.json"
WITH_NVIDIA = f'{{"runtimes": {{"nvidia": {{"path": "{RUNTIME}"}}}}}}\n'


def docker(host, config="{}\n", flags=(), version="26.1.5", unit="docker.service", uid=0, **shown):
    """`flags` are (name, value) pairs as the collector gives them; `shown` goes to `answers`."""
    if config is not None:
        host.write(DAEMON_JSON, config)
    process = {"pid": 7, "name": "dockerd", "program": "/usr/bin/dockerd", "folder": "/", "uid": uid}
    host.state["processes"].append({**process, "unit": unit, "flags": dict(flags)})
    host.state["versions"]["/usr/bin/dockerd"] = f"Docker version {version}, build abc"
    if uid == 0:
        words = "".join(f" --{name.rstrip('+')}={value.strip()}" for name, value in flags)
        host.write(f"/etc/systemd/system/{unit}", f"[Service]\nExecStart=/usr/bin/dockerd -H fd://{words}\n")
        answers(host, unit, **shown)
    return host


def answers(host, unit="docker.service", default="runc", live_restore=False, names=None, **binaries):
    handlers = {
        name: {"shim": "io.containerd.runc.v2", "binary": binary, "systemd_cgroup": True, "no_pivot": False}
        for name, binary in {"runc": "runc", **binaries}.items()
    }
    facts = {
        "socket": "/run/docker.sock",
        "live-restore": live_restore,
        "has_loaded_its_file": True,
        "names": names or {},
    }
    host.answers[f"docker:/{unit}"] = {"default": default, "handlers": handlers, "facts": facts}
    return host
