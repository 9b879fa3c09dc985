"""One client for each cluster that a run's settings name, so that a credential plugin is asked once."""

from functools import cache

from gpunode.kube.api import Api
from gpunode.kube.choice import SETTING, Choice


@cache
def api_of(kubeconfig: str | None, context: str | None) -> Api:
    """Return the client for `gpu_kubeconfig` and `gpu_kube_context`. With neither, it is kubectl's."""
    return Api(Choice(kubeconfig, context, SETTING).read)
