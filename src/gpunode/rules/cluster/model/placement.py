"""Which Nodes a pod's selector, affinity and tolerations allow. By an index, never Node by Node."""

from collections import defaultdict
from collections.abc import Mapping

from gpunode.kube.objects import Object, labels_of

Taint = tuple[str, str, str]
# These come and go with a Node's state.
_TRANSIENT = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "ToBeDeleted", "karpenter.sh/")
_NAME = "metadata.name"


class Placement:
    def __init__(self, nodes: Mapping[str, Object]) -> None:
        self.everywhere = frozenset(nodes)
        self._labelled: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._tainted: dict[Taint, set[str]] = defaultdict(set)
        for name, node in nodes.items():
            for key, value in [*labels_of(node).items(), (_NAME, name)]:
                self._labelled[key][value].add(name)
            for taint in node.get("spec", {}).get("taints") or []:
                if taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith(_TRANSIENT):
                    self._tainted[taint["key"], taint.get("value", ""), taint["effect"]].add(name)

    def selected(
        self, selector: Mapping[str, str] | None, nodes: frozenset[str]
    ) -> tuple[frozenset[str], str]:
        """Return those of `nodes` that match a nodeSelector and, if none, the label that is missing."""
        for key, value in (selector or {}).items():
            nodes = nodes & self._labelled[key].get(value, set())
            if not nodes:
                return nodes, f"its nodeSelector requires the label {key}={value}"
        return nodes, ""

    def narrowed(self, pod_spec: Object, nodes: frozenset[str]) -> tuple[frozenset[str], str]:
        """Return those of `nodes` that the pod may run on and, if none, what ruled out the last."""
        if "nodeName" in pod_spec:
            nodes = nodes & {pod_spec["nodeName"]}
        nodes, blocker = self.selected(pod_spec.get("nodeSelector"), nodes)
        if blocker:
            return nodes, blocker
        affinity = (pod_spec.get("affinity") or {}).get("nodeAffinity") or {}
        if required := affinity.get("requiredDuringSchedulingIgnoredDuringExecution"):
            terms = [
                [*(term.get("matchExpressions") or []), *(term.get("matchFields") or [])]
                for term in required["nodeSelectorTerms"]
            ]
            nodes = frozenset().union(*(self._matching(term, nodes) for term in terms if term))
            if not nodes:
                return nodes, "its node affinity requires " + ", or ".join(map(_in_words, terms))
        for taint, tainted in self._tainted.items():
            if not any(_tolerates(entry, taint) for entry in pod_spec.get("tolerations") or []):
                nodes = nodes - tainted
                if not nodes:
                    key, value, effect = taint
                    return nodes, f"it does not tolerate the taint {key}{value and '=' + value}:{effect}"
        return nodes, ""

    def _matching(self, term: list[Object], nodes: frozenset[str]) -> frozenset[str]:
        for rule in term:
            by_value, operator = self._labelled[rule["key"]], rule["operator"]
            values = rule.get("values") or []
            if operator in ("Exists", "DoesNotExist"):
                values = list(by_value)
            elif operator in ("Gt", "Lt"):
                values = [value for value in by_value if _compares(value, operator, values[0])]
            having = set().union(*(by_value.get(value, ()) for value in values))
            nodes = nodes - having if operator in ("NotIn", "DoesNotExist") else nodes & having
        return nodes


def _compares(value: str, operator: str, bound: str) -> bool:
    try:
        return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
    except ValueError:
        return False


def _tolerates(toleration: Object, taint: Taint) -> bool:
    key, value, effect = taint
    if toleration.get("effect", "") not in ("", effect) or toleration.get("key", "") not in ("", key):
        return False
    operator, given = toleration.get("operator") or "Equal", toleration.get("value", "")
    if operator in ("Gt", "Lt"):
        return _compares(value, operator, given)
    return operator == "Exists" or given == value


def _in_words(term: list[Object]) -> str:
    parts = (f"{rule['key']} {rule['operator']} {','.join(rule.get('values') or [])}" for rule in term)
    return " and ".join(map(str.strip, parts)) or "an empty term, which matches no Node"
