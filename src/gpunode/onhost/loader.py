"""The `python -c` program that imports the modules sent on stdin, and answers their request."""

import binascii
import gc
import json
import os
import sys
import zlib
from importlib.machinery import ModuleSpec
from typing import Any, Dict, Optional


def unpack(line: bytes) -> Any:
    return json.loads(zlib.decompress(binascii.a2b_base64(line)).decode())


class Importer:
    """An importer that compiles a module only once it is imported."""

    def __init__(self, sources: Dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: Any) -> Optional[ModuleSpec]:
        loader: Any = self
        is_package = name + ".__init__" in self.sources
        return ModuleSpec(name, loader, is_package=is_package) if is_package or name in self.sources else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        # The file of a package holds only a docstring.
        exec(compile(self.sources.get(module.__name__, ""), module.__name__, "exec"), module.__dict__)


def main() -> None:
    gc.set_threshold(100000)  # Nearly all that a snapshot makes lives until its end.
    # A sudo that wanted no password after all leaves the password before these lines.
    program, request = map(unpack, sys.stdin.buffer.read().splitlines()[-2:])
    importer: Any = Importer(program["modules"])
    sys.meta_path.insert(0, importer)
    __import__("onhost.main").main.serve(request, program["probe"])


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        import traceback

        # The text may quote a file that was not yet masked, so only its kind and place are given.
        frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
        place = frame.f_globals.get("__name__")
        sys.exit("gpunode failed on the host: {} in {}:{}".format(type(error).__name__, place, line))
    os._exit(0)  # The reply is out, and taking the interpreter apart would only cost time.
