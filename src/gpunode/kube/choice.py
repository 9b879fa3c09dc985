"""Which cluster is meant: that of a named kubeconfig, or the one that kubectl's rules lead to."""

import os
from dataclasses import dataclass
from pathlib import Path

from gpunode.kube.kubeconfig import Context, NoKubeconfigError, read_context
from gpunode.kube.nodes import ClusterError
from gpunode.onhost.collect import kube_tools

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
FLAG, SETTING = "--context", "gpu_kube_context"


@dataclass(frozen=True)
class Choice:
    kubeconfig: str | None  # Only with None does the environment count.
    context: str | None
    chooser: str = FLAG

    def read(self) -> Context:
        if self.kubeconfig is None:
            return self._from_environment()
        file = Path(os.path.expanduser(self.kubeconfig)).absolute()
        if not self.kubeconfig:  # As from an unset shell variable.
            raise ClusterError("cannot read the kubeconfig: its name is empty")
        if os.pathsep in self.kubeconfig and not os.path.lexists(file):
            raise ClusterError(
                f"cannot read the kubeconfig {self.kubeconfig}: only $KUBECONFIG accepts a list of files"
            )
        return read_context([file], self.context, self.chooser)

    def _from_environment(self) -> Context:
        try:
            if files := kube_tools.kubeconfigs(os.environ, os.path.expanduser("~")):
                return read_context([Path(file) for file in files], self.context, self.chooser)
            listed = os.environ.get("KUBECONFIG")
            raise NoKubeconfigError(
                f"there is no kubeconfig: none of the files in $KUBECONFIG ({listed}) exists"
                if listed
                else "there is no kubeconfig: $KUBECONFIG is not set, and ~/.kube/config does not exist"
            )
        except NoKubeconfigError as error:
            if not self.context and (context := _in_cluster()):
                return context
            raise NoKubeconfigError(f"{error}. {_kubeconfig_hint()}") from None


def _in_cluster() -> Context | None:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    token, namespace_file = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "namespace"
    if not (host and port and os.path.isfile(token)):
        return None
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    own = namespace_file.read_text().strip() if namespace_file.exists() else ""
    namespace = os.environ.get("POD_NAMESPACE") or own or "default"
    cluster = {"server": f"https://{address}", "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}
    user = {"tokenFile": str(token)}
    return Context("in-cluster", namespace, SERVICE_ACCOUNT, SERVICE_ACCOUNT, address, cluster, user)


def _kubeconfig_hint() -> str:
    for owner, file in kube_tools.SERVER_KUBECONFIGS.items():
        if os.path.exists(file) and os.access(file, os.R_OK):
            return f"To use this machine's {owner} cluster, run `export KUBECONFIG={file}`"
        if os.path.exists(file):
            return f"To use this machine's {owner} cluster, run gpunode as root with --kubeconfig {file}"
    return "Name a kubeconfig with --kubeconfig FILE"
