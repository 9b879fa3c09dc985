"""The entry points of `@openssh/` and `@kubernetes/`, which pyinfra loads before it logs in to any host.

pyinfra loads a deploy only once it has logged in, which is too late to check a host key. Connectors are the
only code that it loads earlier, so a run that uses gpunode is patched here. Any other is left as it is.
"""

from gpunode.fleet.plugin.usage import run_uses_gpunode
from gpunode.transport.kubernetes.connector import KubernetesConnector
from gpunode.transport.ssh.connector import OpenSSHConnector

__all__ = ["KubernetesConnector", "OpenSSHConnector"]

if run_uses_gpunode():
    from gpunode.fleet.plugin import internals

    internals.patch_pyinfra()
