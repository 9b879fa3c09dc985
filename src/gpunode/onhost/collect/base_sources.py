"""The repositories, and what their cached lists offer.

The lists are read as files, since a package manager that is asked takes its lock and writes caches and logs.
"""

import configparser
import gzip
import lzma
import os
import re
import urllib.parse
import zlib
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from ..encoding import bytes_to_wire
from ..system.commands import run
from ..system.tree import Tree

APT_LISTS = "/var/lib/apt/lists"
LARGEST_RPM_LIST = 40 << 20  # Packed. A larger one would add many seconds to each snapshot.
_NAME = (
    r"(?:(?:lib|kmod-(?:64k-)?|firmware-|linux-modules-|xserver-xorg-video-)?nv|libcuda|libxnvctrl"
    r"|cuda-drivers|dkms|linux-headers-|kernel[\w.-]*(?:devel|modules-extra)|zstd"
    r"|containerd|container-selinux|docker|moby-engine|k3s|infiniband-diags|(?:oracle-)?epel-release"
    r"|almalinux-release-nvidia|python3-dnf-plugin-versionlock)[\w.+-]*"
)
_DEB = re.compile(rf"\nPackage: ({_NAME})\n((?:.+\n)*)(?=\n)")
_ZYPPER_INDEX = "/var/cache/zypp/solv/{}/solv.idx"
_RPM = re.compile(
    rf'<name>({_NAME})</name>\s*<arch>(\w+)</arch>\s*<version [^>]*?ver="([^"]+)" rel="([^"]+)"'
)
_RPM_PLACES = {
    # The cache of dnf 5 is called libdnf5.
    "dnf": ("/etc/yum.repos.d/*.repo", "/var/cache/*dnf*/{}-" + "[0-9a-f]" * 16),
    "zypper": ("/etc/zypp/repos.d/*.repo", "/var/cache/zypp/raw/{}"),
}
_UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError)


def describe(tree: Tree, manager: str, architecture: str) -> Dict[str, Any]:
    if manager == "apt":
        sources, lists, refresh_paths = _of_apt(tree)
    elif manager in _RPM_PLACES:
        sources, lists, refresh_paths = _of_rpm(tree, *_RPM_PLACES[manager])
    else:
        return {}
    offered: Dict[str, Set[str]] = {}
    is_whole = True
    for path in lists:
        try:
            located = tree.locate(path)
            for name, version in _debs(located) if manager == "apt" else _rpms(located, architecture):
                offered.setdefault(name, set()).add(version)
        except _UNREADABLE:
            is_whole = False
    return {
        "sources": sources,
        "offered": {name: sorted(versions) for name, versions in offered.items()},
        "are_offers_whole": is_whole,
        "refreshed": max(filter(None, (changed(tree, path) for path in refresh_paths)), default=None),
    }


def changed(tree: Tree, path: str) -> Optional[float]:
    """Return the path's ctime, or None. Packages and downloads bring their own mtime with them."""
    status = tree.status(path)
    return status.st_ctime if status else None


def _plain(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url.partition("?")[0]).rstrip("/")


def _apt_entries(tree: Tree) -> Iterator[Tuple[str, str]]:
    for path in ["/etc/apt/sources.list", *tree.glob("/etc/apt/sources.list.d/*.list")]:
        line = r"(?m)^[ \t]*deb[ \t]+(?:\[[^\]]*\][ \t]*)?(\S+)"
        for url in re.findall(line, tree.text_or_empty(path)):
            yield path, url
    for path in tree.glob("/etc/apt/sources.list.d/*.sources"):
        for stanza in re.split(r"\n\s*\n", tree.text_or_empty(path)):
            fields = {key.lower(): value.split() for key, value in re.findall(r"(?m)^(\w+):(.*)$", stanza)}
            if "deb" in fields.get("types", []) and fields.get("enabled") not in (["no"], ["false"]):
                for url in fields.get("uris", []):
                    yield path, url


def _of_apt(tree: Tree) -> Tuple[List[Dict[str, Any]], List[str], List[str]]:
    lists = [path for path in tree.glob(APT_LISTS + "/*_Packages*") if re.search(r"_Packages(\.\w+)?$", path)]
    names = [urllib.parse.unquote(os.path.basename(path)) for path in lists]
    sources = []
    for path, url in _apt_entries(tree):
        place = re.sub(r"^[\w+]+:(//)?", "", _plain(url)).partition("$(")[0].rstrip("/")
        prefix = urllib.parse.unquote(place).replace("/", "_") + "_"
        is_read = any(name.startswith(prefix) for name in names)
        sources.append({"path": path, "url": _plain(url), "is_read": is_read})
    # Each update sets the owner and mode of `partial`, even if no list is new.
    refresh_paths = [APT_LISTS + "/partial"] if lists else []
    return sources, [path for path in lists if "_binary-i386_" not in path], refresh_paths


def _of_rpm(tree: Tree, files: str, cache: str) -> Tuple[List[Dict[str, Any]], List[str], List[str]]:
    sources, lists, refresh_paths = [], [], []
    for path in tree.glob(files):
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            parser.read_string(tree.text_or_empty(path))
        except configparser.Error:
            continue
        for name in parser.sections():
            section = parser[name]
            if section.get("enabled", "1").lower() in ("0", "false", "no", "off"):
                continue
            # dnf keeps the cache of each address that the repository has had.
            found = tree.glob(cache.format(name) + "/repodata/*primary.xml*")
            newest = sorted(found, key=lambda listing: changed(tree, listing) or 0)[-1:]
            # zypper's own index is small, where SUSE's lists of updates are too large to read.
            lists += (newest and tree.glob(_ZYPPER_INDEX.format(name))) or newest
            refresh_paths += newest + [os.path.dirname(listing) + "/repomd.xml" for listing in newest]
            address = section.get("baseurl") or section.get("metalink") or section.get("mirrorlist") or ""
            url = _plain("".join(address.split()[:1]))
            sources.append({"path": path, "url": url, "is_read": bool(newest)})
    return sources, lists, refresh_paths


def _pieces(path: str) -> Iterator[str]:
    """Yield a list's text in pieces that overlap, so that every entry is whole in one of them."""
    ending = os.path.splitext(path)[1]
    helper = {
        ".lz4": ["/usr/lib/apt/apt-helper", "cat-file"],
        ".zst": ["zstd", "-dc"],
        ".zck": ["unzck", "-c"],
    }
    if ending in helper:
        answer = run([*helper[ending], path], seconds=60)
        if answer.status != 0:
            raise OSError(answer.stderr_tail())
        yield "\n" + answer.output + "\n\n"
        return
    opener: Any = {".gz": gzip.open, ".xz": lzma.open}.get(ending, open)
    with opener(path, "rb") as file:
        tail = "\n"
        for block in iter(lambda: file.read(4 << 20) + file.readline(1 << 16), b""):
            text = tail + bytes_to_wire(block)
            yield text
            tail = text[-8192:]
        yield tail + "\n\n"


def _debs(path: str) -> Iterator[Tuple[str, str]]:
    for text in _pieces(path):
        for name, fields in _DEB.findall(text):
            version = re.search(r"(?m)^Version: (\S+)", fields)
            if version and not _leads_to_another_branch(name, fields):
                yield name, version.group(1)


def _leads_to_another_branch(name: str, fields: str) -> bool:
    """Return whether Ubuntu has emptied the package: it keeps its version, but brings the next branch."""
    parts = re.fullmatch(r"(.*-)(\d{3})(-.*|)", name)
    if not parts:
        return False
    before, branch, after = map(re.escape, parts.groups())
    return bool(re.search(rf"(?m)^Depends:.* {before}(?!{branch})\d{{3}}{after}([ ,]|$)", fields))


def _rpms(path: str, architecture: str) -> Iterator[Tuple[str, str]]:
    if path.endswith(".idx"):
        for text in _pieces(path):
            yield from re.findall(rf"\n({_NAME})\t(\S+)\t(?:{architecture}|noarch)(?=\n)", text)
        return
    if os.path.getsize(path) > LARGEST_RPM_LIST:
        raise OSError("too large")
    for text in _pieces(path):
        for name, built_for, version, release in _RPM.findall(text):
            if built_for in (architecture, "noarch"):
                yield name, version + "-" + release
