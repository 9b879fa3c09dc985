"""Remove all that gpunode put on the hosts, apart from packages. --dry shows what goes and what stays."""

from gpunode.deploys import uninstall

uninstall()
