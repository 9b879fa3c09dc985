"""Secure Boot, for modules that DKMS builds and signs with a key of the host's own."""

from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.kernel import Kernel
from gpunode.plan.bootstrap.stage import Blocker

_AT_CONSOLE = "reboot at the console, choose Enroll MOK and give that password. Then run again."


def needs_enrolment(base: Base, kernel: Kernel) -> bool:
    return kernel.demands_signatures and not (base.signing_key and base.signing_key.is_enrolled)


def enrolment(base: Base, kernel: Kernel) -> Blocker:
    """Return the steps to enrol DKMS's key. We never reboot for it: unattended, the prompt times out."""
    key = base.signing_key
    policy = "Secure Boot is on" if kernel.secure_boot else "The kernel demands signed modules"
    if key is None:
        return Blocker(
            f"{policy}, and DKMS has no key to sign with.",
            "Install dkms and mokutil. Make a key with `dkms generate_mok` (DKMS 3.1 or later) or Ubuntu's "
            "`update-secureboot-policy --new-key`, run `mokutil --import` on it with a new password, "
            f"{_AT_CONSOLE}",
        )
    if key.is_pending:
        return Blocker(
            f"{policy}, and the enrolment of {key.path} waits for the next boot.",
            f"Recall the password that `mokutil --import` was given, {_AT_CONSOLE}",
        )
    return Blocker(
        f"{policy}, and {key.path}, which signs the module, is not enrolled.",
        f"Run `mokutil --import {key.path}` with a new password, {_AT_CONSOLE}",
    )
