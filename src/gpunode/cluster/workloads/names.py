"""Pods and workloads, named as kubectl's users name them."""

from dataclasses import dataclass

from gpunode.kube.nodes import VALID_NAME, ClusterError

_SHORT = {
    "pods": "po",
    "deployments": "deploy",
    "statefulsets": "sts",
    "daemonsets": "ds",
    "replicasets": "rs",
    "jobs": "job",
    "cronjobs": "cj",
}
_RESOURCES = {word: plural for plural, short in _SHORT.items() for word in (plural, plural[:-1], short)}


@dataclass(frozen=True)
class Reference:
    name: str
    namespace: str | None
    resources: tuple[str, ...]  # Those that it may be one of.


def valid(name: str, what: str) -> str:
    if not VALID_NAME.fullmatch(name):
        raise ClusterError(f"{name!r} is not a valid name for a {what}")
    return name


def parse(text: str, namespace: str | None, resources: tuple[str, ...]) -> Reference:
    """Parse NAME, KIND/NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME."""
    *before, name = text.split("/")
    kinds = " or ".join(plural[:-1] for plural in resources)
    resource = _RESOURCES.get(before[-1].lower().removesuffix(".apps")) if before else None
    if resource in resources:
        before, resources = before[:-1], (str(resource),)
    elif resource and before != [namespace]:
        raise ClusterError(
            f"{text} names a {resource[:-1]}, but this command needs a {kinds}. "
            f"If {before[-1]} is a namespace, pass it with -n"
        )
    if len(before) > 1:
        raise ClusterError(f"{text} does not name a {kinds}. Write NAME, KIND/NAME or NAMESPACE/NAME")
    if before and namespace not in (None, before[0]):
        raise ClusterError(f"{text} is in the namespace {before[0]}, but -n says {namespace}")
    namespace = before[0] if before else namespace
    valid(name, kinds)
    return Reference(name, None if namespace is None else valid(namespace, "namespace"), resources)
