"""Runs as `python -c`: imports the modules that arrive on stdin and answers their request."""

import base64
import json
import sys
import traceback
import types
import zlib
from typing import Any


def unpack(line: bytes) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(line)).decode())


def main() -> None:
    # A sudo that wanted no password after all leaves it in front of these two lines.
    program, request = map(unpack, sys.stdin.buffer.read().splitlines()[-2:])
    for name, source in program["modules"]:
        module = sys.modules[name] = types.ModuleType(name)
        module.__package__ = name.split(".")[0]
        exec(compile(source, name, "exec"), module.__dict__)
    sys.modules["onhost.main"].serve(request, program["probe"])


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        # Its text may quote a file that was not yet masked, so only its kind and place are given.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        sys.exit("gpunode failed on the host: {} in {}:{}".format(type(error).__name__, *frame[:2]))
