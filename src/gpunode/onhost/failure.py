"""The error that a host reports to the controller."""

REFUSED, BUSY, ROLLED_BACK, UNFINISHED = "refused", "busy", "rolled-back", "unfinished"


class Failure(Exception):
    """A job could not be done. The text names the cause, and `outcome` says how that left the host."""

    def __init__(self, text: str, outcome: str = REFUSED) -> None:
        super().__init__(text)
        self.outcome = outcome


class GpuLoss(Failure):
    """The engine runs pods, but GPUs that worked before a change no longer do."""


def describe(error: Exception) -> str:
    """Describe an error. For an unforeseen one give only its type and place: it may quote a secret."""
    if isinstance(error, (Failure, OSError)):
        return str(error)
    place, step = "", error.__traceback__
    while step:
        place, step = f"{step.tb_frame.f_globals.get('__name__')}:{step.tb_lineno}", step.tb_next
    return f"this is a bug in gpunode: {type(error).__name__} in {place}"
