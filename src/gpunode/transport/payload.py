"""The payload that carries `onhost` and pynvml on stdin, so that nothing is installed on a host."""

import base64
import importlib.util
import json
import re
import shlex
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from gpunode.onhost.redact.masking import run_key
from gpunode.resources import onhost_sources
from gpunode.transport.python_source import needed_part

NO_PYTHON = "gpunode needs Python 3.6 or later on the host, as python3 or /usr/libexec/platform-python"
PYTHONS = ("python3", "/usr/libexec/platform-python")
TOO_OLD = f"import sys\nif sys.version_info < (3, 6): sys.exit({json.dumps(NO_PYTHON)})\n"


@cache
def command() -> str:
    """Return the command that starts the loader, as one line that every login shell reads alike.

    It has no `$`, which `sudo -i` lets a second shell expand, and no backslash or `!`, which fish and tcsh
    interpret even within quotes.
    """
    source = (TOO_OLD + onhost_sources()["onhost.loader"]).replace("\n", "~")
    program = shlex.quote(f'exec({source!a}.replace("~", chr(10)))')
    # In the C locale, Python 3.6 cannot open a path that is not ASCII.
    starts = (
        f"command -v {python} >/dev/null && exec env LC_ALL=C.UTF-8 {python} -I -S -B -c {program}; "
        for python in PYTHONS
    )
    return f"{''.join(starts)}echo {shlex.quote(NO_PYTHON)} >&2; exit 1"


def stdin(request: dict[str, Any]) -> str:
    return f"{_program()}\n{_pack(dict(request, run_key=run_key))}\n"


def _pack(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()


def _in_import_order(module: str, found: dict[str, str]) -> dict[str, str]:
    """Add the source of a module of `onhost.gpu` to `found`, after those of the siblings that it imports."""
    source = onhost_sources()[f"onhost.gpu.{module}"]
    for named, listed in re.findall(r"(?m)^from \.(\w*) import (\([^)]*|.+)", source):
        for imported in [named] if named else re.findall(r"\w+", listed):
            if imported not in found:
                _in_import_order(imported, found)
    found[module] = source
    return found


@cache
def bindings() -> str:
    """Return the source of the real pynvml, without the nine tenths that the probe never reaches."""
    spec = importlib.util.find_spec("pynvml")
    assert spec and spec.origin, "nvidia-ml-py is a dependency"
    source = Path(spec.origin).read_text(encoding="utf-8")
    called = re.findall(r"\bpynvml\.(\w+)", "".join(_in_import_order("nvml_probe", {}).values()))
    # pynvml makes its exceptions from whichever of these names it finds in itself.
    return needed_part(source, [*called, *re.findall(r"NVML_ERROR_\w+", source)])


@cache
def probe() -> str:
    """Return the NVML probe as one program: pynvml, then the code that calls it."""
    *helpers, (_, program) = _in_import_order("nvml_probe", {}).items()
    modules = [
        ("pynvml", bindings()),
        ("onhost", "__path__ = []"),
        *((f"onhost.{name}", source) for name, source in helpers),
    ]
    return (
        "import sys, types\n"
        f"for _name, _source in {modules!a}:\n"
        "    sys.modules[_name] = types.ModuleType(_name)\n"
        "    exec(compile(_source, _name + '.py', 'exec'), sys.modules[_name].__dict__)\n"
        f"__package__ = 'onhost'\n{program}"
    )


@cache
def _program() -> str:
    modules = {**onhost_sources(), "pynvml": bindings()}
    del modules["onhost.loader"]  # It travels on the command line.
    return _pack({"modules": modules, "probe": probe()})
