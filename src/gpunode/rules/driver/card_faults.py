"""The signs of a failed card: NVML's errors, a card that NVML lacks, a call for a reset, and Xids."""

from collections.abc import Iterator

from gpunode.model.gpu import cuda
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.gpus import Card
from gpunode.rules.driver import gpu_health, nvml_errors, xids
from gpunode.rules.rule import Fault, NotCheckedError

REMEDY = (
    "Save the NVRM and Xid lines from `journalctl -k` and run `nvidia-bug-report.sh`. Then drain and "
    "power-cycle the host. If the fault returns, replace the card."
)
SLOW_START = (
    " Before that, run `time nvidia-smi`: with many GPUs and no nvidia-persistenced, the driver may only be "
    "slow."
)
STILL_WORKS = "Nothing fails now, but jobs on the card may have failed, and may fail again."
# NVML's recovery actions, each with whether the card is out of use until then.
ACTIONS = {
    1: ("a reset", True),
    2: ("a reboot", True),
    3: ("its peer-to-peer traffic to be drained", False),
    4: ("a reset once its jobs have ended", False),
    5: ("the recovery of its IMEX domain", False),
    6: ("a reset of its bus", True),
    7: ("a reboot of the whole system", True),
}
RESETS = (1, 4)
FAILED_START = ("RmInitAdapter failed", "fallen off the bus")
UNSUPPORTED = ("not supported by", "supported through the NVIDIA", "only ready for use on")


def _slot(card: Card) -> str:
    return card.address.partition(".")[0]


def _last_line(host: HostState, slot: str, phrases: tuple[str, ...]) -> str:
    lines = [line.text for line in host.snapshot.kernel_log.lines] if host.snapshot.kernel_log else []
    return next((text for text in reversed(lines) if slot in text and any(p in text for p in phrases)), "")


def _why_set_aside(host: HostState, card: Card) -> str:
    """Return why NVML is not expected to list the card, or "" if it is expected to."""
    if card.driver not in ("", "nvidia"):
        return f"bound to {card.driver}"
    if card.is_virtual_function:
        return "an SR-IOV function"
    if card.is_excluded:
        return "excluded in the driver's options"
    if card.is_denied:
        return "denied to this session by a device cgroup"
    if _last_line(host, _slot(card), UNSUPPORTED):
        return "not supported by this driver"
    return "" if card.driver or _last_line(host, _slot(card), FAILED_START) else "bound to no driver"


def _answering(host: HostState) -> set[str]:
    return {health.address for _, health in gpu_health.of(host) if health.address}


def _unlisted(host: HostState) -> list[Card]:
    cards = host.driver.cards if host.driver else None
    return [card for card in cards or [] if _slot(card) not in _answering(host)]


def set_aside(host: HostState) -> list[str]:
    return [f"{card.address} is {why}" for card in _unlisted(host) if (why := _why_set_aside(host, card))]


def _serious_xids(host: HostState) -> list[xids.Xid]:
    return [xid for xid in xids.logged(host.snapshot.kernel_log) if xid.meaning]


def _xids_at(host: HostState, address: str | None) -> list[xids.Xid]:
    return [xid for xid in _serious_xids(host) if xid.address == address]


def _kernel_says(found: list[xids.Xid]) -> str:
    told = "; ".join(f"{xid} on {xid.address}" for xid in found)
    return f" The kernel logged {told}." if found else ""


def lost(host: HostState) -> Iterator[Fault]:
    """Yield a fault for each GPU that NVML reports as lost or failing, or that does not answer in time."""
    silent = [xid for xid in _serious_xids(host) if xid.address not in _answering(host)]
    remedy = REMEDY + SLOW_START if host.nvml_hangs and not silent else REMEDY
    for evidence in nvml_errors.errors_among(host, nvml_errors.HARDWARE):
        yield Fault(evidence + _kernel_says(silent), remedy)
    for gpu, health in gpu_health.of(host):
        if errors := [error for error in health.errors.values() if error.code in nvml_errors.OUT_OF_USE]:
            own = _kernel_says(_xids_at(host, health.address))
            text = f"{errors[0].text.rstrip('.')} (error {errors[0].code})"
            yield Fault(f"{gpu_health.in_full(gpu)}: {text}.{own}", REMEDY)
    # The queries run in turn, so one that hangs leaves the rest unanswered too.
    if any(error.is_silence for _, health in gpu_health.of(host) for error in health.errors.values()):
        yield Fault(
            "NVML lists the GPUs, but did not answer all the health queries in time.",
            "Look for NVRM and Xid lines in `journalctl -k`.",
            severity="warning",
            breaks="Nothing, if the host is only busy. But a card with hung firmware behaves in the same "
            "way.",
        )


def missing_from_nvml(host: HostState) -> Iterator[Fault]:
    driver = host.driver
    if driver is None or not driver.nvml.answered:
        raise NotCheckedError("NVML does not answer")
    if driver.cards is None:
        raise NotCheckedError("the snapshot does not say which driver each card is bound to")
    # NVML counts these, but gives no address for them, or one that /sys does not have.
    unplaced = len(driver.nvml.gpus) - len(_answering(host) & set(map(_slot, driver.cards)))
    missing = [_slot(card) for card in _unlisted(host) if not _why_set_aside(host, card)]
    on_bus = {*map(_slot, driver.cards), *_answering(host)}
    gone = sorted({xid.address for xid in _serious_xids(host) if xid.number == 79} - on_bus)
    if len(missing) + len(gone) <= unplaced:
        return
    # A gpu_count that matches NVML shows that the user has accepted the loss.
    is_accepted = host.settings.count == len(driver.nvml.gpus)
    if unplaced:
        lacking, slots = len(missing) + len(gone) - unplaced, ", ".join(missing + gone)
        evidence = f"NVML does not list {lacking} of the GPUs at {slots}."
        breaks = "No job can use those GPUs. gpu_count does not count them, so nothing else fails."
        yield Fault(evidence, REMEDY).rated("warning", breaks, when=is_accepted)
        return
    for slot in missing + gone:
        said = _kernel_says(_xids_at(host, slot))
        line = _last_line(host, slot, FAILED_START)
        where = "has gone from the PCI bus" if slot in gone else "is on the PCI bus"
        yield Fault(
            f"The GPU at {slot} {where}, and does not answer in NVML. The GPU count in NVML is "
            f"{len(driver.nvml.gpus)}." + (said or (line and f' The kernel logged "{line}".')),
            REMEDY,
        ).rated(
            "warning",
            "No job can use this GPU. gpu_count does not count it, so nothing else fails.",
            when=is_accepted,
        )


def awaiting_recovery(host: HostState) -> Iterator[Fault]:
    for gpu, health in gpu_health.of(host):
        if action := health.recovery_action:
            need, is_out_of_use = ACTIONS.get(action, (f"recovery action {action}", False))
            own = _kernel_says(_xids_at(host, health.address))
            drain = f"Drain the node, because the GPU needs {need}."
            yield Fault(
                f"The driver says that {gpu_health.in_full(gpu)} needs {need}.{own}",
                gpu_health.reset_advice(gpu) if action in RESETS else drain,
            ).rated("warning", STILL_WORKS, when=not is_out_of_use)


def with_recent_xids(host: HostState) -> Iterator[Fault]:
    """Yield the recent Xids of cards that answer. An Xid alone is no error, as a reset logs nothing."""
    cuda_failure = cuda.failure(host.driver.nvml.cuda, host.driver) if host.driver else ""
    for gpu, health in gpu_health.of(host):
        recent = [xid for xid in _xids_at(host, health.address) if xid.is_recent]
        is_lost = any(error.code in nvml_errors.OUT_OF_USE for error in health.errors.values())
        if recent and not (health.recovery_action or is_lost):
            # Where the driver says that the card needs nothing, CUDA has another reason to fail.
            is_cause = bool(cuda_failure) and health.recovery_action is None
            yield Fault(
                f"{gpu_health.in_full(gpu)} had {'; '.join(map(str, recent))}. "
                + (f"Now {cuda_failure}." if is_cause else "It answers now."),
                f"{gpu_health.reset_advice(gpu)} Skip this if the GPU has been reset since the error. If "
                "the error returns, send the output of `nvidia-bug-report.sh` to the vendor.",
            ).rated("warning", STILL_WORKS, when=not is_cause)
    log = host.snapshot.kernel_log
    if log is None or log.error:
        raise NotCheckedError(log.error if log else "the snapshot has no kernel log")
