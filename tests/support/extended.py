"""The tests that `make test` leaves out, to stay within CI's time. No rule's proof may rest on one."""

import pytest


def extended(*values):
    return pytest.param(*values, marks=pytest.mark.extended)
