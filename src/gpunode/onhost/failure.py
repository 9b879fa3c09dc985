"""The error that a host reports to the controller."""

REFUSED, BUSY, ROLLED_BACK, UNFINISHED = "refused", "busy", "rolled-back", "unfinished"


class Failure(Exception):
    """A job could not be done. The text names the cause, and `outcome` says how that left the host."""

    def __init__(self, text: str, outcome: str = REFUSED) -> None:
        super().__init__(text)
        self.outcome = outcome


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, (Failure, OSError)) else repr(error)
