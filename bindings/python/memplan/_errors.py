"""All of the package's exceptions, and its warning. Stored pickles look them up in this module."""

from __future__ import annotations

from ._base_errors import (
    CancelledError,
    InputError,
    InternalError,
    MemplanError,
    MemplanWarning,
    MissingPackageError,
    TimedOutError,
    UnknownModelError,
    UnsupportedError,
)

# Importing `typing` or Result here would slow the command's start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._result import Result

__all__ = [
    "CancelledError",
    "InputError",
    "InternalError",
    "MemplanError",
    "MemplanWarning",
    "MissingPackageError",
    "TimedOutError",
    "UnknownModelError",
    "UnsupportedError",
    "WillFailError",
]


class WillFailError(MemplanError):
    """`check` found that the job will not run. `result` holds the estimate."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])
