"""What gpunode has put on a host that no transaction removes, and what must stay."""

import os
import re
import shutil
from typing import Any, Dict, Iterator, List, Set

from ..change import openpgp, own_files, uninstall
from ..failure import Failure
from ..journal import journal, listing, logbook, swap
from ..system import commands, packages, sysctl, unit_files
from ..system.tree import Tree
from ..verify import directories
from . import base_packages

MOVED_ASIDE = re.compile(r"(.*)\.gpunode(?:\.\d+)?\.disabled")
LISTING_SECONDS = 120
_SOURCES = ["/etc/apt/sources.list", *(directory + "/*" for directory in own_files.REPOSITORY_DIRECTORIES)]
_DRACUT_SETTINGS = "/etc/dracut.conf.d/*.conf"
_SOURCES_AND_PINS = [*_SOURCES, "/etc/apt/preferences.d/*"]
_BLOCKS_NOUVEAU = re.compile(r"(?m)^\s*blacklist\s+nouveau\b|blacklist=(\S*,)?nouveau\b")


def describe(tree: Tree) -> Dict[str, Any]:
    """Return a `gpunode.plan.revert.leftovers.Leftovers`."""
    state, manager = journal.read(tree), packages.manager(tree)
    entries = listing.read(tree, state)[0]
    installs = [entry for entry in entries if entry["revert"] == "packages"]
    settings, (edited, originals) = own_files.settings(tree), uninstall.edited_files(tree, state["runs"])
    named = list(_named_for_gpunode(tree))
    for_engines = _for_engines(tree)
    files = own_files.find(tree, own_files.OF_INSTALLS)
    files += [path for path in named if path.endswith((swap.STAGED, swap.KEPT)) and path not in files]
    files += [path for path, reason in for_engines.items() if not reason]
    going = [*settings, *files]
    editable = [*settings, *(path for path in files if own_files.matches(path, _SOURCES_AND_PINS))]
    edited.update(_edited_after_install(tree, editable, entries))
    moves = _moves_back(tree, [path for path in named if path not in going], going)
    applied = {entry["named"] for run in state["runs"] for entry in run["files"]}
    installed = [path for entry in installs for path in entry["files"]]
    of_engines = [path for path in installed if tree.exists(path) and not own_files.matches(path, _SOURCES)]
    kept = {path: "a bootstrap wrote it for the engine" for path in of_engines if path not in going}
    kept.update(
        {path: _why_kept(path) for path in [*named, *originals] if path not in (*going, *moves, *applied)}
    )
    kept.update({path: reason for path, reason in for_engines.items() if reason})
    found = [path for path in own_files.STATE if _is_left(tree, path)]
    return {
        "manager": manager,
        "installed": base_packages.installed(tree, manager),
        "steps": [text for entry in installs for text in entry["other"]],
        "settings": settings,
        "files": files,
        "moves": moves,
        "keys": _keys(tree, going),
        "images": _images(tree) if tree.live and (going or found) else [],
        "state": found,
        "kept": kept,
        "edited": edited,
        "unrecorded": [path for path in settings if path not in (*applied, *installed)],
        "references": _references(tree, going, [*going, *for_engines]),
        "only_blacklist": _only_blacklist(tree, settings),
        "for_virtual_machines": [path for path in settings if "vfio-pci" in _active_lines(tree, path)],
    }


def _is_spare(tree: Tree, directory: str) -> bool:
    """Return whether this is an empty directory. A link or a mount in its place is the administrator's."""
    located = tree.locate(directory, follow=False)
    is_theirs = os.path.islink(located) or os.path.ismount(located)
    return os.path.isdir(located) and not is_theirs and not os.listdir(located)


def _is_left(tree: Tree, directory: str) -> bool:
    return bool(own_files.find(tree, own_files.STATE[directory])) or _is_spare(tree, directory)


def remove_state(tree: Tree) -> None:
    """Remove the journal, the history, the backups and the lock. Raise `OSError` if one stays."""
    # The controller's lock ends with its connection, and another run may have come since.
    with journal.locked(tree) as opened:
        if opened.state["runs"]:
            raise Failure("its journal has a run that is not undone")
        if tree.live:
            directories.clear_abandoned()
        for path in own_files.find(tree, [path for paths in own_files.STATE.values() for path in paths]):
            located = tree.locate(path, follow=False)
            is_directory = os.path.isdir(located) and not os.path.islink(located)
            shutil.rmtree(located) if is_directory else os.unlink(located)
        for directory in (own_files.DIRECTORY, *own_files.STATE):
            if _is_spare(tree, directory):
                os.rmdir(tree.locate(directory))


def _named_for_gpunode(tree: Tree) -> Iterator[str]:
    """Yield all in /etc that has gpunode in its name, and what others have put in or beside the state."""
    top = tree.locate("/etc")
    for located, inner, names in os.walk(top):
        directory = "/etc" + located[len(top) :]
        for name in sorted(inner + names):
            path = directory + "/" + name
            if "gpunode" in path and path != own_files.DIRECTORY:
                inner[:] = [other for other in inner if other != name]
                yield path
    yield from tree.glob(journal.DIRECTORY + "?*")
    own = own_files.STATE[journal.DIRECTORY]
    yield from (path for path in tree.glob(journal.DIRECTORY + "/*") if path not in own)


def _why_kept(path: str) -> str:
    if MOVED_ASIDE.fullmatch(path):
        return "a bootstrap moved it aside, and another file has taken its name or its repository"
    if path.startswith(own_files.ORIGINALS):
        return "it holds what gpunode found before its first change, and could not put back"
    return "gpunode has no record of writing it"


def _for_engines(tree: Tree) -> Dict[str, str]:
    """Return the files that a bootstrap wrote for an engine, each with why it stays, or "" if it can go."""

    def needed_by(units: List[str], purpose: str) -> str:
        present = [unit for unit in units if unit_files.files_of(tree, unit)]
        return f"{present[0]} needs it {purpose}" if present else ""

    of_k3s = needed_by(["k3s.service", "k3s-agent.service"], "to stay in its cluster")
    found = dict.fromkeys(own_files.find(tree, own_files.OF_K3S), of_k3s)
    units = {path: path.split("/")[-2][:-2] for path in tree.glob(own_files.PROXY_DROP_INS)}
    found.update({path: needed_by([unit], "to reach its proxy") for path, unit in units.items()})
    of_any = needed_by(list(units.values()), "to reach its proxy")
    return dict(found, **dict.fromkeys(tree.glob(own_files.PROXY_FILE), of_any))


def _edited_after_install(tree: Tree, paths: List[str], entries: List[logbook.Entry]) -> Dict[str, str]:
    """Return a bootstrap's files that are newer than its entry, which it saves again as it ends."""
    found = {}
    for path in paths:
        last = [entry for entry in entries if path in entry["files"]][-1:]
        if last and last[0]["revert"] == "packages" and last[0]["outcome"] != logbook.INTERRUPTED:
            records = tree.glob(logbook.HISTORY + "/*-install.json")
            times = [tree.status(record) for record in records if last[0]["id"] in tree.text_or_empty(record)]
            status = tree.status(path)
            if status and all(saved and saved.st_mtime < status.st_mtime for saved in times):
                found[path] = "someone has edited it since the bootstrap"
    return found


def _active_lines(tree: Tree, path: str) -> str:
    """Return a file without its comments, and without the keys of a unit that do with a missing one."""
    return re.sub(r"(?m)^[ \t]*(?:[#;]|(?:After|Before|Wants)=).*", "", tree.text_or_empty(path))


def _addresses(tree: Tree, paths: List[str]) -> Set[str]:
    """Return the repositories in these files, whatever their scheme and architecture."""
    urls = (url for path in paths for url in re.findall(r"https?://([^\s?]+)", _active_lines(tree, path)))
    architecture = r"/(?:\$\(ARCH\)|\$basearch|amd64|arm64|x86_64|aarch64|sbsa)(?![^/])"
    return {re.sub(architecture, "", url).rstrip("/") for url in urls}


def _sources(tree: Tree, going: List[str]) -> List[str]:
    found = own_files.find(tree, _SOURCES)
    return [path for path in found if path.endswith((".list", ".sources", ".repo")) and path not in going]


def _moves_back(tree: Tree, paths: List[str], going: List[str]) -> Dict[str, str]:
    """Return the source lists that get their names back. A second for one repository would stop apt."""
    moves: Dict[str, str] = {}
    for path in paths:
        moved = MOVED_ASIDE.fullmatch(path)
        if moved and not tree.exists(moved.group(1)) and moved.group(1) not in moves.values():
            taken = _addresses(tree, [*_sources(tree, going), *moves])
            if own_files.matches(path, _SOURCES) and taken.isdisjoint(_addresses(tree, [path])):
                moves[path] = moved.group(1)
    return moves


def _references(tree: Tree, going: List[str], ours: List[str]) -> Dict[str, str]:
    """Return the units, sources and dracut's settings of others that need a file which is to go."""
    units = own_files.find(tree, [own_files.UNITS + "/*", own_files.UNITS + "/*.d/*.conf", _DRACUT_SETTINGS])
    names = {os.path.basename(path) if path.endswith(".service") else path: path for path in reversed(going)}
    found = {}
    for user in (path for path in [*units, *_sources(tree, going)] if path not in ours):
        for word in re.findall(r"[\w./@-]+", _active_lines(tree, user)):
            name = "/" + word.lstrip("-@/") if "/" in word else word
            if name in names:
                found[user] = names[name]
    return found


def _fingerprints(tree: Tree, path: str) -> List[str]:
    try:
        return [fingerprint.lower() for fingerprint in openpgp.fingerprints(tree.read(path))]
    except (OSError, ValueError):
        return []


def _keys(tree: Tree, going: List[str]) -> Dict[str, str]:
    """Return rpm's names for the keys of our repositories, each with why it stays, or "" if it can go."""
    files = [path for path in going if tree.live and os.path.dirname(path) == own_files.RPM_KEYS]
    query = ["rpm", "-qa", "gpg-pubkey", "--qf", r"%{VERSION} %{RELEASE} %{INSTALLTIME}\n"]
    answer = commands.run(query) if files else commands.Outcome(0, "", "")
    if answer.status != 0:
        raise Failure("rpm could not list its keys: " + answer.stderr_tail())
    sources = _sources(tree, going)
    named = [path for one in sources for path in re.findall(r"file://([^\s,]+)", _active_lines(tree, one))]
    # A name such as RPM-GPG-KEY-EPEL-$releasever stands for any of its kind.
    their_files = own_files.find(tree, [re.sub(r"\$\{?\w+\}?", "*", path) for path in named if files])
    holds = {path: _fingerprints(tree, path) for path in [*files, *their_files]}
    found = {}
    for version, release, imported in map(str.split, answer.output.splitlines()):
        holders = [
            path for path in holds if any(fingerprint.endswith(version) for fingerprint in holds[path])
        ]
        ours = [path for path in holders if path in files]
        if not ours:
            continue
        stems = tuple(os.path.basename(path)[: -len("asc")] + "repo" for path in ours)
        repositories = _addresses(tree, [path for path in going if path.endswith(stems)])
        reason = ""
        # The import of a key that rpm has already changes nothing, not even this time.
        if int(imported) < min(int(os.path.getmtime(tree.locate(path))) for path in ours):
            reason = "rpm had it before gpunode last fetched it"
        elif holders != ours or repositories & _addresses(tree, sources):
            reason = "another source has the same key or repository"
        found[f"gpg-pubkey-{version}-{release}"] = reason
    return found


def _images(tree: Tree) -> List[Dict[str, Any]]:
    """Return each initramfs that has a copy of one of our files, or cannot be listed."""
    found = []
    for release in map(os.path.basename, tree.glob("/lib/modules/*")):
        for path in own_files.find(tree, ["/boot/initr*-" + release + end for end in ("", ".img")]):
            lister, rebuild = "lsinitrd", ["dracut", "--force", "--kver", release]
            if shutil.which("lsinitramfs", path=commands.SYSTEM_PATH):
                lister, rebuild = "lsinitramfs", ["update-initramfs", "-u", "-k", release]
            answer = commands.run([lister, path], LISTING_SECONDS)
            names = re.findall(r"\S*gpunode\S*", answer.output)
            if any(own_files.matches("/" + name.lstrip("./"), own_files.SETTINGS) for name in names):
                found.append({"path": path, "rebuild": rebuild})
            elif answer.status != 0:
                found.append({"path": path, "rebuild": []})
    return found


def _only_blacklist(tree: Tree, settings: List[str]) -> str:
    """Return our file without which nothing blocks nouveau, on the disk or in the initramfs."""
    paths = [*sysctl.drop_ins(tree, "modprobe.d"), "/proc/cmdline"]
    blocking = [path for path in paths if _BLOCKS_NOUVEAU.search(tree.text_or_empty(path))]
    theirs = [path for path in blocking if path not in settings]
    if not theirs:
        return "".join(blocking[:1])
    # A generic image of dracut's has only those files of /etc that its settings name.
    named = " ".join(_active_lines(tree, path) for path in tree.glob(_DRACUT_SETTINGS))
    is_in_image = any(not path.startswith("/etc/") or path in named for path in theirs)
    return own_files.DRACUT_FILE if own_files.DRACUT_FILE in settings and not is_in_image else ""
