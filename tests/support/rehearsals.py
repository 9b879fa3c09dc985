"""What the tests of rehearsals and of waiting changes share."""

import pytest

from tests.support.faults import Trial

CONFIG = "/etc/containerd/config.toml"


@pytest.fixture
def trial_on(boot):
    return lambda scenario, **options: Trial(boot(scenario, **options).node)


def withheld(plan):
    return " ".join(one.withheld or "" for each in (plan, *plan.guests.values()) for one in each.findings)
