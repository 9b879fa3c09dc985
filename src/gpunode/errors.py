"""Errors whose text is meant for the user."""


class GpunodeError(Exception):
    """The job could not be done; the text names the cause."""


class SettingsError(GpunodeError):
    pass


class HostError(GpunodeError):
    """One host could not be read or changed. The others are not affected."""


class RefusalError(HostError):
    """The host was read, but what was asked must not be done to it."""


class FileError(GpunodeError):
    """One file is of no use. What does not rest on it can go on."""


class BadFileError(FileError):
    """A file that does not parse, or that cannot be edited without harm."""

    def __init__(self, reason: str, line: int | None = None, path: str = "") -> None:
        super().__init__(f"{path}{f':{line}' if line else ''}: {reason}")
        self.reason, self.line, self.path = reason, line, path

    def at(self, path: str) -> "BadFileError":
        return type(self)(self.reason, self.line, path)


class LimitError(BadFileError):
    """A file that is too large, too deep or too oddly spelled for gpunode. It is never called invalid."""

    @property
    def clause(self) -> str:
        """Say why something was not checked, in words that can follow "because"."""
        return f"{self.path or 'a file'} was not read: {self.reason}"


class UnreadableFileError(FileError):
    pass
