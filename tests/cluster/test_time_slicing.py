"""`gpu_time_slicing` under `cluster apply`."""

import pytest

from gpunode.cluster.setup.plugin import PRESENT, REPLICAS, Deployment, config_text
from gpunode.kube.api import Api
from gpunode.kube.choice import Choice
from gpunode.kube.resources import resource_of
from gpunode.rules.cluster.model.device_plugin import CONFIG_LABEL
from gpunode.rules.cluster.model.placement import Placement
from lab import workloads
from tests.support.kube.applying import (
    HELM,
    MAP,
    MAPS,
    NODE,
    SET,
    SETS,
    add_host,
    apply,
    fleet,
    stored,
    template,
)

__all__ = ["fleet"]
pytestmark = pytest.mark.conda


def labels(fleet, node="gpu"):
    return fleet.server.node(node)["metadata"]["labels"]


def served(fleet):
    """For each Node, the replicas and the generation of the one DaemonSet that selects it."""
    placement = Placement({name: fleet.server.node(name) for name in fleet.hosts})
    files, found = fleet.server.request("GET", MAP)["data"], {}
    for daemon_set in fleet.server.request("GET", SETS)["items"]:
        spec = daemon_set["spec"]["template"]["spec"]
        text = files[spec["containers"][0]["env"][0]["value"].rpartition("/")[2]]
        replicas = next(number for number in range(1, 9) if config_text(number) == text)
        for name in placement.narrowed(spec, placement.everywhere)[0]:
            assert name not in found
            found[name] = (replicas, daemon_set["metadata"]["generation"])
    return found


def test_a_new_number_moves_only_its_nodes(fleet):
    for name in ("whole", "unset"):
        add_host(fleet, name)
    fleet.slice(gpu=4, whole=1)
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0, fleet.said
    assert served(fleet) == {"gpu": (4, 1), "whole": (1, 1), "unset": (1, 1)}
    before = stored(fleet)
    assert (apply(fleet, "inventory", "-y"), stored(fleet)) == (0, before)

    fleet.slice(gpu=3, whole=2)
    assert apply(fleet, "inventory", "--limit", "gpu", "-y") == 0, fleet.said
    assert served(fleet) == {"gpu": (3, 1), "whole": (1, 1), "unset": (1, 1)}
    fleet.slice()
    before = stored(fleet)
    assert (apply(fleet, "inventory", "--device-plugin", "-y"), stored(fleet)) == (0, before)

    assert apply(fleet, "--time-slicing", 4, "-y") == 0, fleet.said
    assert "--time-slicing does not apply to 2 of the Nodes" in fleet.said
    assert served(fleet) == {"gpu": (3, 1), "whole": (1, 1), "unset": (4, 2)}


def deploy_as_older_release(fleet):
    assert apply(fleet, "inventory", "-y") == 0
    api, old = Api(Choice(str(fleet.kubeconfig), None).read), Deployment(replicas=2, heeds_label=False)
    for manifest in (old.config_map, old.daemon_set):
        api.apply(resource_of(manifest["kind"]), manifest)


def test_the_plugin_of_an_older_release_changes_only_when_a_node_needs_another_number(fleet):
    add_host(fleet, "other")
    deploy_as_older_release(fleet)
    assert "affinity" not in template(fleet)["spec"]
    fleet.slice(gpu=2)
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0, fleet.said
    assert served(fleet) == {"gpu": (2, 1), "other": (2, 1)}
    fleet.slice(gpu=4)
    assert apply(fleet, "inventory", "-y") == 0, fleet.said
    assert served(fleet) == {"gpu": (4, 1), "other": (2, 2)}
    assert "pods of the device plugin will be replaced" in fleet.said


def test_an_affinity_that_a_user_gave_the_older_plugin_is_no_conflict(fleet):
    deploy_as_older_release(fleet)
    terms = [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
    fleet.server.request(
        "PATCH", SET, {"spec": {"template": {"spec": {"affinity": affinity}}}}, "kubectl-edit"
    )
    assert apply(fleet, "inventory", "--time-slicing", 3, "-y") == 0, fleet.said
    assert template(fleet)["spec"]["affinity"] == affinity


def test_the_setting_alone_deploys_no_plugin(fleet):
    fleet.slice(gpu=4)
    assert apply(fleet, "inventory", "-y") == 0
    assert "gpu_time_slicing has no effect yet" in fleet.said
    assert set(stored(fleet)) == {"RuntimeClass nvidia", "Node gpu"}
    assert not {REPLICAS, CONFIG_LABEL} & set(labels(fleet))


def chart_with(fleet, *numbers):
    """A plugin whose config manager chooses among named configs, as both of NVIDIA's charts have."""
    data = {f"time-slicing-{number}": config_text(number) for number in numbers}
    config_map, daemon_set = workloads.device_plugin(config={})
    fleet.server.request("POST", MAPS, {**config_map, "data": data})
    daemon_set["metadata"] |= {"name": "nvdp", **HELM}
    spec = daemon_set["spec"]["template"]["spec"]
    (plugin,) = spec["containers"]
    command = ["config-manager", "--config-file-srcdir=/config", "--fallback-strategies=named,empty"]
    spec["initContainers"] = [{**plugin, "name": "init", "command": command}]
    fleet.server.request("POST", SETS, daemon_set)


def test_under_a_chart_a_node_is_labelled_only_with_a_config_that_exists(fleet):
    chart_with(fleet, 2, 4)
    for number, status, wanted in [(4, 0, 4), (2, 0, 2), (8, 2, 2)]:
        fleet.slice(gpu=number)
        assert apply(fleet, "inventory", "-y") == status, fleet.said
        assert labels(fleet).items() >= {(CONFIG_LABEL, f"time-slicing-{wanted}"), (PRESENT, "true")}
    assert "has no config time-slicing-8" in fleet.said

    fleet.server.request("PATCH", NODE, {"metadata": {"labels": {CONFIG_LABEL: "mine"}}})
    fleet.slice(gpu=4)
    assert (apply(fleet, "inventory", "-y"), labels(fleet)[CONFIG_LABEL]) == (2, "mine")
