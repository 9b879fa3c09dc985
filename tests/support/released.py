"""What the first release left on a `driver-container-no-devices` node that it had repaired."""

import json

from tests.support.project import PROJECT

HOST_WITH_TIMER = json.loads((PROJECT / "tests/core/stored/format-1/host-with-timer.json").read_text())
