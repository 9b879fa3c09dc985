import pytest

from tests.kernel.bench import KernelBench


@pytest.fixture
def boot(boot):
    return lambda scenario="vm", **options: KernelBench(boot(scenario, **options))
