import posixpath
from collections.abc import Iterator
from functools import partial

from packaging.version import Version

from gpunode.model.access.toolkit_use import ToolkitUse, uses
from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.host_state import HostState
from gpunode.model.toolkit_keys import LDCONFIG, LDCONFIG_FROM_IMAGE
from gpunode.rules.rule import Fault, NotCheckedError, Rule
from gpunode.rules.toolkit.helpers import hook_users, unknown_version

FIRST_TO_TRY_BOTH_NAMES, FIRST_TO_REFUSE = Version("1.15.0rc1"), Version("1.17.3")
REMEDY = "Set ldconfig to `@` followed by the path of the host's ldconfig binary."


def _names(path: str) -> tuple[str, ...]:
    plain = posixpath.normpath(path).removesuffix(".real")
    return (f"{plain}.real", plain) if path.startswith("/") else ()


def _fix(use: ToolkitUse, written: str) -> list[Edit]:
    if value := use.working_ldconfig(*_names(written.removeprefix("@"))):
        return use.set({LDCONFIG: value})
    raise NoSafeFixError(
        "gpunode found no ldconfig binary on this host, and the hook cannot use a script. Install the "
        "package that provides ldconfig, and run again."
    )


def _from_image(use: ToolkitUse, written: str) -> Iterator[Fault]:
    version, fix = use.toolkit.version, partial(_fix, use, written)
    evidence = (
        f"{use.stated(LDCONFIG)}. Without a leading `@`, that path names a program in the container's image."
    )
    if use.toolkit.value(LDCONFIG_FROM_IMAGE) is True:
        return
    if version and version >= FIRST_TO_REFUSE:
        breaks = "Every container on the nvidia runtime fails, with or without a GPU."
        yield Fault(
            f"{evidence} Toolkit {version} rejects the whole file because of this.",
            REMEDY,
            fix,
            breaks=breaks,
        )
    else:
        breaks = (
            f"A program from the image runs with the host's privileges. With toolkit {FIRST_TO_REFUSE} or "
            "later, no container on the nvidia runtime will start."
        )
        # Dropping the `@` worked around a bug on Debian, and may still be what makes this host work.
        yield Fault(evidence, REMEDY, fix, "warning", on_request=True, breaks=breaks)
        if version is None:
            raise unknown_version(use)


def _is_in_driver_container(use: ToolkitUse, path: str) -> bool:
    """Return whether the path comes and goes with a driver container. `driver-root-wrong` moves those."""
    driver = use.host.driver
    roots = [root for root in (driver.roots if driver else []) if path.startswith(root.rstrip("/") + "/")]
    has_own = driver and driver.library and not driver.library.startswith(tuple(driver.roots))
    is_configured = bool(use.toolkit.driver_root) and path.startswith(use.toolkit.driver_root + "/")
    return is_configured or (bool(roots) and not has_own)


def _from_host(use: ToolkitUse, written: str) -> Iterator[Fault]:
    path, version = written.removeprefix("@"), use.toolkit.version
    if not use.hook_users and use.toolkit.mode is not None:
        return
    if not use.snapshot.live:
        raise NotCheckedError("a tree of files may lack the host's programs")
    tried = _names(path)
    if tried and version and version < FIRST_TO_TRY_BOTH_NAMES:
        tried = (posixpath.normpath(path),)
    found = next((program for program in map(use.snapshot.program, tried) if program.executable), None)
    if (found and not found.script) or (not found and _is_in_driver_container(use, path)):
        return
    flaw = "is a script, and cannot run in a container's root" if found else "does not exist"
    evidence = (
        f"{use.stated(LDCONFIG)}, which {flaw}. The legacy hook runs this program for {hook_users(use)}."
    )
    yield Fault(evidence, REMEDY, partial(_fix, use, written))


def check(host: HostState) -> Iterator[Fault]:
    for use in uses(host):
        if isinstance(written := use.toolkit.value(LDCONFIG), str):
            yield from (_from_host if written.startswith("@") else _from_image)(use, written)


RULE = Rule(
    id="ldconfig-path-wrong",
    severity="error",
    meaning="`ldconfig` in the toolkit's `config.toml` lacks its `@`, or names a script or a missing file.",
    breaks="GPU containers fail to start, or start and cannot find the driver's libraries.",
    sign="`grep ldconfig /etc/nvidia-container-runtime/config.toml` shows no `@`, "
    "or `file` says that the path is missing or a shell script.",
    remedy=REMEDY,
    avoid="Removing the `@`: that runs the image's own program, and toolkits from 1.17.3 refuse it.",
    symptoms=(
        "is not host-relative",
        "ldcache error: open failed: *ldconfig",
        "ldcache error: process *ldconfig* failed",
        "NVIDIA-SMI couldn't find libnvidia-ml.so library",
    ),
    vague_symptoms=("nvidia-container-runtime did not terminate successfully",),
    hints=('ldconfig = "/sbin',),
    fixed="yes",
    explains=("container-without-gpu",),
    check=check,
    parts=("toolkit",),
)
