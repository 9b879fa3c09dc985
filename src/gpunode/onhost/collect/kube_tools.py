"""Which kubeconfig kubectl, k3s's kubectl and Helm would each read. The controller uses it on itself too."""

import contextlib
import os
import pwd
import re
import shutil
from typing import Dict, Iterator, List, Mapping, NamedTuple, Optional

from ..system.commands import SYSTEM_PATH
from ..system.tree import Tree

SERVER_KUBECONFIGS = {"k3s": "/etc/rancher/k3s/k3s.yaml", "RKE2": "/etc/rancher/rke2/rke2.yaml"}
RKE2_PROGRAMS = "/var/lib/rancher/rke2/bin"
# sudo's PATH often lacks /usr/local/bin, where k3s and Helm install themselves.
USUAL_PATH = SYSTEM_PATH + ":/opt/bin:/snap/bin"
KUBECTL, K3S_KUBECTL, RKE2_KUBECTL, HELM = "kubectl", "k3s kubectl", "RKE2's kubectl", "helm"
_HELM_OVERRIDES = ("HELM_KUBECONTEXT", "HELM_KUBEAPISERVER")
_AUTHORITY = re.compile(r"""certificate-authority-data["']?:\s*["']?([A-Za-z0-9+/=]+)""")


class Tool(NamedTuple):
    name: str
    program: str  # Empty for a server's own kubeconfig, which is looked at even if no tool reads it.
    files: List[str]
    overrides: Dict[str, str]


class Account(NamedTuple):
    name: str
    uid: int
    home: str


def kubeconfigs(environ: Mapping[str, str], home: str) -> List[str]:
    """Return the kubeconfigs that exist. With KUBECONFIG set, the home directory's never counts."""
    listed = environ.get("KUBECONFIG")
    names = listed.split(os.pathsep) if listed else [os.path.join(home, ".kube/config")]
    return list(dict.fromkeys(os.path.abspath(name) for name in names if name and not _is_absent(name)))


def _is_absent(path: str) -> bool:
    """Return whether kubectl would skip the path. A file behind a closed directory is an error to it."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def locate(program: str, environ: Mapping[str, str]) -> Optional[str]:
    return shutil.which(program, path=os.pathsep.join(filter(None, [environ.get("PATH"), USUAL_PATH])))


def tools(environ: Mapping[str, str], home: str) -> Iterator[Tool]:
    usual = kubeconfigs(environ, home)
    own = [SERVER_KUBECONFIGS["k3s"], os.path.join(home, ".kube/k3s.yaml")]
    of_k3s = usual if environ.get("KUBECONFIG") else list(filter(os.path.exists, own))[:1] or usual
    kubectl, k3s, helm = (locate(name, environ) for name in ("kubectl", "k3s", "helm"))
    of_rke2 = shutil.which("kubectl", path=RKE2_PROGRAMS)
    if kubectl:
        yield Tool(KUBECTL, kubectl, of_k3s if is_k3s(kubectl, k3s) else usual, {})
    if k3s:
        yield Tool(K3S_KUBECTL, k3s, of_k3s, {})
    if of_rke2:  # An ordinary kubectl, which knows nothing of rke2.yaml.
        yield Tool(RKE2_KUBECTL, of_rke2, usual, {})
    if helm:
        yield Tool(HELM, helm, usual, {name: environ[name] for name in _HELM_OVERRIDES if environ.get(name)})
    for owner, file in SERVER_KUBECONFIGS.items():
        if os.path.exists(file):
            yield Tool(f"{owner} itself", "", [file], {})


def is_k3s(kubectl: str, k3s: Optional[str]) -> bool:
    is_link_to_k3s = os.path.basename(os.path.realpath(kubectl)) == "k3s"
    return is_link_to_k3s or bool(k3s and os.path.samefile(kubectl, k3s))


def is_script(program: str) -> bool:
    """Return whether the program is a wrapper, like MicroK8s's or minikube's, which may pick any cluster."""
    try:
        with open(program, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def this_account() -> Account:
    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:  # As in many pods.
        return Account(str(os.geteuid()), os.geteuid(), "/")
    return Account(entry.pw_name, entry.pw_uid, entry.pw_dir)


def behind_sudo(environ: Mapping[str, str]) -> List[Account]:
    """Return the user who became root through sudo, if that user has a kubeconfig."""
    try:
        entry = pwd.getpwnam(environ["SUDO_USER"])
    except KeyError:
        return []
    counts = os.geteuid() == 0 and entry.pw_uid != 0 and kubeconfigs({}, entry.pw_dir)
    return [Account(entry.pw_name, entry.pw_uid, entry.pw_dir)] if counts else []


def groups_of(account: Account) -> List[int]:
    """Return the ids of the account's groups, with its primary group first."""
    own = pwd.getpwuid(account.uid).pw_gid
    return [own, *(gid for gid in os.getgrouplist(account.name, own) if gid != own)]


@contextlib.contextmanager
def rights_of(account: Account) -> Iterator[None]:
    """Drop root to the account's rights in all threads, so that it reads only what the account could."""
    gid, groups, theirs = os.getegid(), os.getgroups(), groups_of(account)
    try:
        os.setgroups(theirs)
        os.setegid(theirs[0])
        os.seteuid(account.uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)


def can_read(account: Account, file: str) -> bool:
    if account.uid == os.geteuid():
        return os.access(file, os.R_OK)
    try:
        status = os.stat(file)
    except OSError:
        return False
    groups = groups_of(account)
    bit = 0o400 if status.st_uid == account.uid else 0o040 if status.st_gid in groups else 0o004
    return bool(status.st_mode & bit)


def stray_kubeconfigs(tree: Tree) -> List[Dict[str, str]]:
    """Return Helm's kubeconfigs that trust other authorities than this server's. No cluster is contacted."""
    servers = [(owner, path) for owner, path in SERVER_KUBECONFIGS.items() if os.path.exists(path)]
    if not servers or not locate(HELM, os.environ):
        return []
    owner, own = servers[0]
    ours = set(_AUTHORITY.findall(tree.text_or_empty(own)))
    found = []
    for account in [this_account(), *behind_sudo(os.environ)]:
        for path in kubeconfigs({}, account.home):
            text = tree.text_or_empty(path)
            # An authority in a file of its own may well be the server's.
            names_others = re.search(r"""\bserver["']?:""", text) and "certificate-authority:" not in text
            if ours and names_others and ours.isdisjoint(_AUTHORITY.findall(text)):
                found.append({"account": account.name, "path": path, "server": owner, "servers_path": own})
    return found
