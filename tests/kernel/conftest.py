import pytest

from tests.support.vm import KernelBench


@pytest.fixture
def boot(boot):
    return lambda scenario="vm", **options: KernelBench(boot(scenario, **options))
