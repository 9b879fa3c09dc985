"""`gpunode explain` on much text."""

import json
import subprocess

from tests.support.nodes import BIN

LINE = 'Jan 01 10:00:00 gpu-1 containerd[{0}]: level=info msg="StartContainer for \\"a{0}\\" returns"\n'
# Address space, of which Python and gpunode take a third before they read anything.
CAPPED = ["prlimit", f"--as={128 << 20}", BIN / "gpunode", "explain", "-", "--json"]


def test_endless_input_is_refused_with_the_limit():
    with open("/dev/zero") as endless:
        done = subprocess.run(CAPPED, stdin=endless, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "larger than 32 MiB" in json.loads(done.stdout)["error"]


def test_an_error_at_the_end_of_a_long_journal_is_found_in_little_memory():
    error = "Failed to initialize NVML: Driver/library version mismatch"
    journal = "".join(map(LINE.format, range(80_000))) + f"Jan 01 10:00:00 gpu-1 smi[1]: {error}\n"
    done = subprocess.run(CAPPED, input=journal, capture_output=True, text=True, timeout=240)
    assert json.loads(done.stdout)["causes"][0]["matched"][0] in error, done.stderr
