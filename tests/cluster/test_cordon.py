"""Whose a cordon is and when it is lifted, checked by what the real API server holds afterwards."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from greenlet import GreenletExit

from gpunode.kube import drain
from gpunode.kube.drain import Cluster
from gpunode.kube.errors import RefusedError, UnavailableError
from gpunode.kube.nodes import ClusterError, DrainError
from tests.support.kube.cluster import DRAIN_RULES, cordon_state, undisturbed_pods
from tests.support.kube.drains import OPEN, OURS, THEIRS, add_guarded_pod, failed_drain, on, quiet, raiser

pytestmark = pytest.mark.conda


@pytest.mark.parametrize("racing", [False, True])
def test_the_cordon_of_someone_else_is_never_claimed(api_server, cluster, around, racing):
    api_server.add_pod("web", "gpu")
    if racing:
        around("nodes", before=lambda: api_server.set_cordon("gpu", True))
    else:
        api_server.set_cordon("gpu", True)
    assert cluster.drain("gpu", 20, quiet) == ["default/web"]
    assert cordon_state(api_server, "gpu") == THEIRS
    assert cluster.uncordon("gpu") is False
    assert cordon_state(api_server, "gpu") == THEIRS


def test_a_failed_drain_leaves_the_cordon_of_someone_else(api_server, cluster):
    add_guarded_pod(api_server)
    api_server.set_cordon("gpu", True)
    failed_drain(cluster, 0)
    assert cordon_state(api_server, "gpu") == THEIRS


def test_the_cordon_of_an_earlier_run_is_adopted(api_server, cluster):
    Cluster(str(api_server.kubeconfig), None).drain("gpu", 20, quiet)
    cluster.drain("gpu", 20, quiet, revision=7)
    claim = cluster.nodes()[0].claim
    assert claim.holds(7) and not claim.holds(8)
    add_guarded_pod(api_server)
    failed_drain(cluster, 0)
    assert cordon_state(api_server, "gpu") == OURS  # It may have been kept after a failed rollback.
    assert cluster.uncordon("gpu")


@pytest.mark.parametrize("cordoned_again", [False, True])
def test_a_stale_mark_lifts_nothing(api_server, cluster, cordoned_again):
    cluster.drain("gpu", 20, quiet)
    api_server.set_cordon("gpu", False)
    if cordoned_again:
        api_server.set_cordon("gpu", True)
    assert cordon_state(api_server, "gpu") == (cordoned_again, True)
    assert not cluster.nodes()[0].has_our_cordon
    assert cluster.uncordon("gpu") is False
    assert cordon_state(api_server, "gpu") == (cordoned_again, False)


def test_a_cordon_that_changes_hands_during_the_uncordon_stays(api_server, cluster, around):
    cluster.drain("gpu", 20, quiet)
    around("nodes", before=lambda: [api_server.set_cordon("gpu", value) for value in (False, True)])
    assert cluster.uncordon("gpu") is False
    assert cordon_state(api_server, "gpu") == THEIRS


def test_a_shared_cordon_stays_until_the_other_owner_lets_go(api_server, cluster):
    cluster.drain("gpu", 20, quiet)
    ours = api_server.node("gpu")["metadata"]["managedFields"]
    theirs = {**ours[0], "manager": "other", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}
    for owners, lifted, state in (([*ours, theirs], False, OURS), (ours, True, OPEN)):
        api_server.request("PATCH", "/api/v1/nodes/gpu", {"metadata": {"managedFields": owners}})
        assert cluster.uncordon("gpu") is lifted
        assert cordon_state(api_server, "gpu") == state


def test_the_mark_decides_where_no_owners_are_recorded(api_server, cluster):
    cluster.drain("gpu", 20, quiet)
    api_server.request("PATCH", "/api/v1/nodes/gpu", {"metadata": {"managedFields": [{}]}})
    assert "managedFields" not in api_server.node("gpu")["metadata"]
    assert cluster.uncordon("gpu") is True
    assert cordon_state(api_server, "gpu") == OPEN


def test_an_uncordon_by_hand_ends_the_drain(api_server, cluster):
    api_server.add_pod("web", "gpu")
    error = failed_drain(cluster, log=on("cordoned", lambda: api_server.set_cordon("gpu", False)))
    assert "someone uncordoned the Node" in str(error)
    assert undisturbed_pods(api_server, "gpu") == ["web"]
    assert cordon_state(api_server, "gpu") == OPEN


def test_writes_to_a_node_whose_answers_are_lost(api_server, cluster, around):
    around("nodes", after=raiser(UnavailableError("lost")))
    assert "The cordon was lifted" in str(failed_drain(cluster))
    assert cordon_state(api_server, "gpu") == OPEN
    cluster.drain("gpu", 20, quiet)
    around("nodes", after=raiser(UnavailableError("lost")))
    assert cluster.uncordon("gpu") is True
    assert cordon_state(api_server, "gpu") == OPEN


@pytest.mark.parametrize("raised", [KeyboardInterrupt, SystemExit, GreenletExit, RuntimeError])
def test_any_interruption_lifts_the_cordon(api_server, cluster, raised):
    add_guarded_pod(api_server)
    with pytest.raises(DrainError if raised is RuntimeError else raised):
        cluster.drain("gpu", 20, on("waiting", raiser(raised)))
    assert cordon_state(api_server, "gpu") == OPEN


def test_an_outage_is_reported_and_an_uncordon_outlasts_it(api_server, cluster, monkeypatch):
    monkeypatch.setattr(drain, "UNDO_SECONDS", 0.1)
    # Unlike the admin, this user is refused for a moment while the server starts.
    kubeconfig = api_server.limited_kubeconfig(DRAIN_RULES)
    limited = Cluster(str(kubeconfig), "lab")
    message = str(failed_drain(limited, 0.5, on("cordoned", api_server.stop)))
    assert "still cordoned" in message and "Connection refused" in message
    assert message.endswith(f"`kubectl --kubeconfig {kubeconfig} --context lab uncordon gpu`.")
    with pytest.raises(ClusterError, match="cannot reach the API server"):
        limited.uncordon("gpu", 0.1)
    with ThreadPoolExecutor() as pool:
        lifted = pool.submit(limited.uncordon, "gpu", 60)
        api_server.start()
        assert lifted.result() is True
    assert cordon_state(api_server, "gpu") == OPEN


def test_an_uncordon_outlasts_the_refusals_of_a_starting_server(api_server, cluster, around):
    cluster.drain("gpu", 20, quiet)
    # The real spell lasts some 30 ms, too short to hit at will.
    around("nodes", before=raiser(RefusedError("no roles are loaded yet", 403, {})))
    assert cluster.uncordon("gpu") is True
    assert cordon_state(api_server, "gpu") == OPEN
