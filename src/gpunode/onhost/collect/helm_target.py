"""A comparison of the kubeconfig that Helm would read on a k3s or RKE2 server with the server's own."""

import os
import re
from typing import Dict, List, Set

from ..system.tree import Tree
from . import kube_tools

_AUTHORITY = re.compile(r"""certificate-authority-data["']?:\s*["']?([A-Za-z0-9+/=]+)""")


def strays(tree: Tree) -> List[Dict[str, str]]:
    """Return the kubeconfigs that trust other authorities than the server's. No cluster is contacted."""
    servers = [(owner, path) for owner, path in kube_tools.SERVER_KUBECONFIGS.items() if os.path.exists(path)]
    if not servers or not kube_tools.locate(kube_tools.HELM, os.environ):
        return []
    owner, own = servers[0]
    ours = _authorities(tree.text_or_empty(own))
    found = []
    for account in [kube_tools.this_account(), *kube_tools.behind_sudo(os.environ)]:
        for path in kube_tools.kubeconfigs({}, account.home):
            text = tree.text_or_empty(path)
            # An authority in a file of its own may well be the server's.
            names_others = re.search(r"""\bserver["']?:""", text) and "certificate-authority:" not in text
            if ours and names_others and ours.isdisjoint(_authorities(text)):
                found.append({"account": account.name, "path": path, "server": owner, "servers_path": own})
    return found


def _authorities(text: str) -> Set[str]:
    return set(_AUTHORITY.findall(text))
