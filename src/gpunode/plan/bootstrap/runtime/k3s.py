"""Installs k3s from its release's binary, with our own unit and config in place of its install script."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from urllib.parse import quote, urlsplit

from gpunode.formats import templates
from gpunode.formats.releases import numbers
from gpunode.model.distributions import ARCHITECTURES
from gpunode.model.engines.k3s import installs as k3s_installs
from gpunode.model.engines.k3s.options import Options
from gpunode.model.host_state import HostState
from gpunode.model.kubernetes import KUBELET_UNITS
from gpunode.model.settings import Settings
from gpunode.model.snapshot.reads import Path
from gpunode.model.snapshot.toolkit_install import release_in
from gpunode.plan.bootstrap import repositories
from gpunode.plan.bootstrap.actions import Action, Fetch, Manager, PutFile, Refresh, RunCommand, Service
from gpunode.plan.bootstrap.runtime import advisories, k3s_selinux, netfilter, service
from gpunode.plan.bootstrap.runtime.service import Progress, first_program, put
from gpunode.plan.bootstrap.stage import Blocker, Stage

# The default is this line's first safe release. The newest could differ between the hosts of one cluster.
LINE = (1, 35)
RELEASE = next(f"{safe}+k3s1" for safe in advisories.safe_releases("k3s") if safe.release[:2] == LINE)
SITE = "https://github.com/k3s-io/k3s/releases/download"
DIRECTORY = "/usr/local/bin"
BINARY = f"{DIRECTORY}/k3s"
CONFIG = "/etc/rancher/k3s/config.yaml.d/10-gpunode-cluster.yaml"
TOKEN = "/etc/rancher/k3s/gpunode-token"  # No snapshot reads it.
NODE_PASSWORD = "/etc/rancher/node/password"  # Made at the first start, like the certificates.
FIRST_TO_REFUSE_CGROUP_V1 = [1, 35]
_UNIT_DIRECTORY = "/etc/systemd/system"
_SERVER_UNIT, _AGENT_UNIT = _UNITS = ("k3s.service", "k3s-agent.service")
_LINKS = ("kubectl", "crictl", "ctr")
# These bypass a proxy. k3s itself adds only the networks of its pods and services.
_PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")
PATHS: tuple[Path, ...] = (
    *service.program_paths("k3s", *_LINKS),
    ("version", BINARY),
    ("file", CONFIG),
    ("stamp", NODE_PASSWORD),
    *(("stamp", f"{DIRECTORY}/{name}") for name in _LINKS),
    *(("file", f"{_UNIT_DIRECTORY}/{unit}") for unit in _UNITS),
    *(("file", service.proxy_drop_in(unit)) for unit in _UNITS),
)


def _unit(settings: Settings) -> str:
    is_agent = settings.k3s_role == "agent" or (settings.k3s_role is None and settings.k3s_server)
    return _AGENT_UNIT if is_agent else _SERVER_UNIT


def _release(settings: Settings) -> str:
    asked = settings.runtime_version or RELEASE
    return asked if "+" in asked else f"{asked}+k3s1"


def _release_of_binary(host: HostState) -> str | None:
    found = re.search(r"version v(\S+)", host.snapshot.versions.get(BINARY, ""))
    return found[1] if found else None


def present(host: HostState, name: str) -> str | None:
    units = k3s_installs.units_of(host.snapshot, name)
    return _unit(host.settings) if _unit(host.settings) in units else next(iter(units), None)


def _if_vulnerable(release: str | None) -> list[str]:
    known = release_in(release or "")
    return [text] if known and (text := advisories.described("k3s", known)) else []


def vulnerabilities(host: HostState) -> list[str]:
    return _if_vulnerable(_release_of_binary(host))


def reason_not_to_join(host: HostState, servers: Mapping[str, HostState]) -> str | None:
    """Return why the default release may not join the servers of this run, which run other releases."""
    running = {name: release for name, server in servers.items() if (release := _release_of_binary(server))}
    if (
        host.settings.runtime_version
        or host.settings.k3s_source
        or RELEASE in (running.values() or [RELEASE])
    ):
        return None
    name, release = min(running.items())
    return (
        f"This host would get k3s v{RELEASE}, but {name} runs v{release}. Upgrade the cluster first, or set "
        f"gpu_runtime_version=v{release}."
    )


def unfit_for_image(host: HostState) -> Iterator[Blocker]:
    snapshot = host.snapshot
    is_running = any(unit.meant_to_run for unit in k3s_installs.units_of(snapshot, "k3s").values())
    if is_running or snapshot.changed_at(NODE_PASSWORD) is not None:
        yield Blocker(
            "k3s has already run on this builder, so every machine made from the image would share its "
            "certificates and its node password.",
            "Start again from a fresh builder.",
        )


def in_image(settings: Settings) -> list[str]:
    notices = ["k3s first starts on each machine made from the image, so that each has its own certificates."]
    if settings.k3s_token:
        notices.append(
            f"The image holds gpu_k3s_token in {TOKEN}, so whoever can read it can join the cluster."
        )
    return notices


def differences(host: HostState, name: str) -> list[str]:
    settings, release, found = host.settings, _release_of_binary(host), []
    if settings.runtime_version and release and release != _release(settings):
        found.append(
            f"k3s is v{release}, not v{_release(settings)}. gpu_runtime_version does not upgrade a k3s that "
            "is already installed."
        )
    if (settings.k3s_role or settings.k3s_server) and present(host, name) != _unit(settings):
        found.append(
            f"The settings ask for {_unit(settings)}, but gpunode does not change the role or the cluster "
            "of an installed k3s."
        )
    return found


def _blockers(host: HostState, progress: Progress) -> Iterator[Blocker]:
    snapshot = host.snapshot
    kubelets = [unit for unit in KUBELET_UNITS if unit in snapshot.units and unit not in _UNITS]
    running = (process.name for process in snapshot.processes)
    kubelets += [f"a running {name}" for name in running if name in ("kubelet", "kubelite")]
    if kubelets:
        yield Blocker(
            f"This host already has another Kubernetes ({kubelets[0]}), and k3s would need the same ports "
            "and directories.",
            "Unset gpu_install_runtime for this host, unless you first remove the other Kubernetes.",
        )
    if not progress.is_unfinished and (stray := first_program(snapshot, "k3s")):
        evidence = f"{stray} exists without a systemd unit, and gpunode does not know its checksum."
        yield Blocker(
            evidence,
            f"Move {stray} to another directory. To install that binary, copy it to the controller and set "
            "gpu_k3s_source to its directory.",
        )
    for unit in _UNITS:
        if unit in snapshot.units and unit != _unit(host.settings):
            yield Blocker(
                f"An unfinished bootstrap left {unit}, but the settings now ask for {_unit(host.settings)}.",
                f"Run `systemctl disable --now {unit}`, remove {_UNIT_DIRECTORY}/{unit}, and then run "
                "`systemctl daemon-reload`.",
            )


def _fetches(host: HostState) -> list[Fetch]:
    settings, machine = host.settings, ARCHITECTURES[host.snapshot.system.architecture].deb
    directory = settings.k3s_source or f"{SITE}/v{quote(_release(settings))}"
    sums, name = f"{directory}/sha256sum-{machine}.txt", "k3s" if machine == "amd64" else f"k3s-{machine}"
    given = settings.k3s_sha256 or ""
    found = [Fetch(f"{directory}/{name}", BINARY, 0o755, sha256=given, checksums="" if given else sums)]
    if settings.k3s_images:
        images = f"k3s-airgap-images-{machine}.tar.zst"
        data = Options(host.snapshot, "k3s", None).data_dir
        found.append(Fetch(f"{directory}/{images}", f"{data}/agent/images/{images}", checksums=sums))
    return found


def _must_allow_cgroup_v1(host: HostState) -> bool:
    """Return whether this k3s refuses the host's cgroup v1, as on RHEL 8 and on SUSE 15 before SP6."""
    kernel, release = host.snapshot.kernel, _release_of_binary(host) or _release(host.settings)
    return bool(kernel and not kernel.has_cgroup_v2) and numbers(release) >= FIRST_TO_REFUSE_CGROUP_V1


def _files(host: HostState, unit: str) -> list[Action]:
    snapshot, settings = host.snapshot, host.settings
    actions: list[Action] = [
        RunCommand(("ln", "-sfn", "k3s", f"{DIRECTORY}/{name}"), f"make {name} a link to k3s")
        for name in _LINKS
        if not first_program(snapshot, name) and snapshot.changed_at(f"{DIRECTORY}/{name}") is None
    ]
    if settings.k3s_token:
        token = settings.k3s_token.get_secret_value()
        actions.append(PutFile(TOKEN, token + "\n", mode=0o600, is_secret=True))
    config = templates.render(
        "k3s-cluster.yaml",
        settings.templates,
        server=settings.k3s_server,
        token_file=settings.k3s_token and TOKEN,
        starts_etcd=settings.k3s_role == "first-server",
        allows_cgroup_v1=_must_allow_cgroup_v1(host),
    )
    role = "agent" if unit == _AGENT_UNIT else "server"
    unit_file = templates.render("k3s.service", settings.templates, binary=BINARY, role=role)
    server = filter(None, [urlsplit(settings.k3s_server or "").hostname])
    return [
        *actions,
        *put(snapshot, CONFIG, config),
        *service.proxy(snapshot, settings, unit, [*_PRIVATE_NETWORKS, *server]),
        *put(snapshot, f"{_UNIT_DIRECTORY}/{unit}", unit_file),
    ]


def _summary(settings: Settings) -> str:
    is_pinned = settings.runtime_version or not settings.k3s_source
    which = f"v{_release(settings)}" if is_pinned else f"from {settings.k3s_source}"
    role = "an agent" if _unit(settings) == _AGENT_UNIT else "a server"
    return (
        f"The chosen runtime is k3s {which}, as "
        f"{role}{f' joined to {settings.k3s_server}' if settings.k3s_server else ''}."
    )


def stage(host: HostState, manager: Manager, progress: Progress) -> Stage:
    """Plan the install. Until k3s is up its files follow the settings, so a wrong token can be corrected."""
    settings, unit = host.settings, _unit(host.settings)
    is_image, is_known = bool(settings.image_gpus), settings.runtime_version or not settings.k3s_source
    notices = _if_vulnerable(_release(settings) if is_known else _release_of_binary(host))
    planned = Stage(
        "runtime", _summary(settings), notices=(*notices, *(in_image(settings) if is_image else ()))
    )
    if is_image and (blockers := tuple(unfit_for_image(host))):
        return replace(planned, blockers=blockers)
    found = host.snapshot.units.get(unit)
    if service.is_up(host.snapshot, unit) or (is_image and found and found.enabled):
        return replace(planned, actions=(progress.finish(),))
    if blockers := tuple(_blockers(host, progress)):
        return replace(planned, blockers=blockers)
    if waiting := k3s_selinux.make_available(host, manager, planned):
        return waiting
    fetches = _fetches(host)
    asked = repr([_release(settings), *((fetch.source, fetch.sha256) for fetch in fetches)])
    fetched = f"fetched {hashlib.sha256(asked.encode()).hexdigest()[:12]}"
    if progress.step != fetched or not host.snapshot.program(BINARY).executable:
        begin = progress.begin()
        mark = replace(progress.mark(fetched), before="begun\n") if begin else progress.mark(fetched)
        later = f"gpunode then checks the version of the k3s binary, and enables {unit}."
        return replace(planned, actions=(*begin, *fetches, mark, *_files(host, unit)), later=later)
    release = _release_of_binary(host)
    if release is None or (release != _release(settings) and settings.runtime_version):
        said = f"is v{release}, not v{_release(settings)}" if release else "does not report its version"
        remedy = "Point gpu_k3s_source at the files of the wanted release, or change gpu_runtime_version."
        return replace(
            planned, blockers=(Blocker(f"The k3s binary from {fetches[0].source} {said}.", remedy),)
        )
    if (modules := netfilter.actions(host)) and not repositories.are_lists_fresh(host.snapshot.system):
        later = f"gpunode then installs the kernel's netfilter modules, and enables {unit}."
        return replace(planned, actions=(Refresh(manager),), later=later)
    if blockers := tuple(netfilter.blockers(host)):
        return replace(planned, blockers=blockers)
    start = Service(
        unit, "at-boot" if is_image else "restarted" if found and found.meant_to_run else "running"
    )
    policy = k3s_selinux.actions(host, manager, BINARY)
    return replace(planned, actions=(*modules, *policy, *_files(host, unit), start))
