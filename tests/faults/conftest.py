import pytest

from tests.support.faults import Trial


@pytest.fixture
def boot(boot):
    return lambda scenario="containerd-1.6", binds=None, **settings: Trial(
        boot(scenario, binds=binds), **settings
    )


@pytest.fixture
def trial(boot):
    return boot()


@pytest.fixture
def every_step(request):
    return request.config.getoption("--every-step")
