import pytest

from tests.support.kube.cluster import api_server, running_api_server  # noqa: F401
from tests.support.nodes import Bench


@pytest.fixture
def boot(boot):
    return lambda scenario, **options: Bench(boot(scenario, **options))
