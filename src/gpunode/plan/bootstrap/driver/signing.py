"""Secure Boot, for modules that DKMS builds and signs with a key of the host's own."""

import shlex

from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.kernel import Kernel
from gpunode.plan.bootstrap.stage import Blocker

_AT_CONSOLE = "Reboot at the console, choose Enroll MOK and enter that password. Then run again."


def needs_enrolment(base: Base, kernel: Kernel) -> bool:
    return kernel.demands_signatures and not (base.signing_key and base.signing_key.is_enrolled)


def enrolment(base: Base, kernel: Kernel) -> Blocker:
    """Return the steps to enrol DKMS's key. We never reboot for it: unattended, the prompt times out."""
    key = base.signing_key
    policy = "Secure Boot is on" if kernel.secure_boot else "The kernel loads only signed modules"
    if key is None:
        return Blocker(
            f"{policy}, and DKMS has no key to sign the nvidia module with.",
            "Install dkms and mokutil. Create a key with `dkms generate_mok` (DKMS 3.1 or later) or, on "
            "Ubuntu, `update-secureboot-policy --new-key`. Import the key with `mokutil --import`, and "
            f"choose a password. {_AT_CONSOLE}",
        )
    if key.is_pending:
        return Blocker(
            f"{policy}, and the enrolment of the signing key {key.path} must still be confirmed at the next "
            "boot.",
            f"Find the password that was chosen for `mokutil --import`. {_AT_CONSOLE}",
        )
    return Blocker(
        f"{policy}, and the key {key.path}, which signs the nvidia module, is not enrolled.",
        f"Run `mokutil --import {shlex.quote(key.path)}`, and choose a password. {_AT_CONSOLE}",
    )
