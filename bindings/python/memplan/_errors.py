"""The package's exceptions, which all derive from MemplanError, and its warning."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._result import Result


class MemplanError(Exception):
    """The base of every exception that memplan raises."""


class InputError(MemplanError, ValueError):
    """The request is wrong. The message names the file, line and key where they are known."""


class UnsupportedError(InputError):
    """The request asks for something that changes memory and is not modelled."""


class UnknownModelError(InputError):
    """A hub id has no profile and no cached copy, and its config.json could not be fetched."""

    def __init__(self, message: str, model: str = "") -> None:
        super().__init__(message)
        self.model = model


class WillFailError(MemplanError):
    """`check` found that the job will not run. `result` holds the estimate."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


class MissingPackageError(MemplanError, ImportError):
    """An optional package is needed, and is not installed."""


class InternalError(MemplanError):
    """A fault in memplan, or a lack of memory in this process."""


class MemplanWarning(UserWarning):
    """What MemplanCallback has to say before the first step."""


def from_status(status: str, text: bytes, model: str) -> MemplanError:
    """The exception for a status of the C API."""
    message = text.decode(errors="replace")
    if status == "unknown_model":
        return UnknownModelError(message, model)
    kinds = {"invalid_argument": InputError, "bad_input": InputError, "unsupported": UnsupportedError}
    return kinds.get(status, InternalError)(message)
