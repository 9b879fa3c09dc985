"""Errors whose text is meant for the user."""


class GpunodeError(Exception):
    """The job could not be done; the text names the cause."""


class SettingsError(GpunodeError):
    """A setting is unknown or has a bad value."""


class HostError(GpunodeError):
    """One host could not be read or changed. The others are not affected."""


class RefusalError(HostError):
    """The host was read, but what was asked must not be done to it."""


class FileError(GpunodeError):
    """One file cannot be used. Whatever does not depend on it can go on."""


class BadFileError(FileError):
    """A file that does not parse, or that cannot be edited safely."""

    def __init__(self, reason: str, line: int | None = None, path: str = "") -> None:
        super().__init__(f"{path}{f':{line}' if line else ''}: {reason}")
        self.reason, self.line, self.path = reason, line, path

    def at(self, path: str) -> "BadFileError":
        return type(self)(self.reason, self.line, path)


class LimitError(BadFileError):
    """A file that is too large, too deep or too oddly spelled for gpunode. It is never called invalid."""

    @property
    def clause(self) -> str:
        """The reason why something was not checked, in words that can follow "because"."""
        return f"{self.path or 'a file'} was not read: {self.reason}"


class UnreadableFileError(FileError):
    """A file that could not be read."""
