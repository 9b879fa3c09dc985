"""The module that pyinfra loads, as a connector, before it logs in to any host.

pyinfra loads a deploy only once it has logged in, which is too late to check a host key. Connectors are the
only code that it loads earlier. A run that does not use gpunode is left as it is.
"""

from pyinfra.connectors.ssh import SSHConnector

from gpunode.fleet.plugin.usage import run_uses_gpunode

__all__ = ["SSHConnector"]

if run_uses_gpunode():
    from gpunode.fleet.plugin import patches

    patches.apply()
