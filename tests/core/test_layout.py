"""What import-linter cannot hold of the layout."""

import re
from collections import Counter

import pytest

from gpunode.rules import registry
from tests.support.project import PROJECT


@pytest.mark.parametrize("top", ["src", "tests"])
def test_no_directory_holds_more_than_30_modules(top):
    counts = Counter(path.parent for path in (PROJECT / top).rglob("*.py"))
    assert counts and [directory for directory, count in counts.items() if count > 30] == []


def test_each_file_that_makes_a_rule_is_registered_under_its_own_name():
    files = (PROJECT / "src/gpunode/rules").rglob("*.py")
    makers = {path.stem for path in files if re.search(r"(?m)^\w+ = \w*Rule\(", path.read_text())}
    assert makers == {rule_id.replace("-", "_") for rule_id in registry.all_rules()}
