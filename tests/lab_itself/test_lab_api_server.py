"""The API server comes back after a stop, and leaves nothing behind."""

import pytest

import lab

pytestmark = pytest.mark.conda


def test_a_restarted_server_keeps_its_objects_and_ends_with_its_context() -> None:
    with lab.ApiServer() as server:
        server.add_node("kept", "uuid")
        server.stop()
        with pytest.raises(lab.LabError, match="Connection refused"):
            server.node("kept")
        server.start()
        assert server.node("kept")["status"]["nodeInfo"]["systemUUID"] == "uuid"
    with pytest.raises(lab.LabError, match="Connection refused"):
        server.node("kept")
    assert not server.kubeconfig.parent.exists()
