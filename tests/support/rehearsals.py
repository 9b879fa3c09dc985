"""What the tests of rehearsals and of waiting changes share."""

import pytest

from tests.support.faults import Trial

CONFIG = "/etc/containerd/config.toml"


@pytest.fixture
def trial_on(boot):
    return lambda scenario, **options: Trial(boot(scenario, **options).node)


def blocked_reason(plan):
    return " ".join(
        one.blocked_reason or "" for each in (plan, *plan.kind_nodes.values()) for one in each.findings
    )
