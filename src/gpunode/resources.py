"""Files that live at the top of a checkout, and inside the package once it is installed."""

from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent.parent


@cache
def onhost_sources() -> dict[str, str]:
    """Return the source of each module of `onhost`, by a name such as `onhost.gpu.__init__`."""
    files = {".".join(path.relative_to(_PACKAGE).parts): path for path in _PACKAGE.glob("onhost/**/*.py")}
    return {name.removesuffix(".py"): files[name].read_text(encoding="utf-8") for name in sorted(files)}


@cache
def own_version() -> str:
    """Return gpunode's version."""
    from importlib import metadata  # It is slow to import, and most runs do without it.

    return metadata.version("gpunode")
