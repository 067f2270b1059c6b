"""The exceptions that hold no result, and the package's warning. Any module may import these."""

# Pickles and tracebacks name a class by its module. Stored pickles name _errors.py, which re-exports these classes.
_HOME = "memplan._errors"


class MemplanError(Exception):
    """The base of every exception that memplan raises."""

    __module__ = _HOME


class InputError(MemplanError, ValueError):
    """The request is wrong. The message names the file, line and key where they are known."""

    __module__ = _HOME


class UnsupportedError(InputError):
    """The request asks for something that changes memory and is not modelled.

    `refusals` has a dict with the `key` and the `reason` of each such setting.
    """

    __module__ = _HOME

    def __init__(self, *args: object, refusals: list[dict[str, str]] | None = None) -> None:
        super().__init__(*args)
        self.refusals = refusals or []


class UnknownModelError(InputError):
    """A hub id has no profile and no cached copy, and its config.json could not be fetched."""

    __module__ = _HOME

    def __init__(self, message: str, model: str = "") -> None:
        super().__init__(message)
        self.model = model


class MissingPackageError(MemplanError, ImportError):
    """An optional package is needed, and is not installed."""

    __module__ = _HOME


class TimedOutError(MemplanError, TimeoutError):
    """The call took longer than its `timeout_ms`."""

    __module__ = _HOME


class CancelledError(MemplanError):
    """The call's `cancel` returned true."""

    __module__ = _HOME


class InternalError(MemplanError):
    """A fault in memplan, or a lack of memory in this process."""

    __module__ = _HOME


class MemplanWarning(UserWarning):
    """What MemplanCallback has to say before the first step."""

    __module__ = _HOME


def from_status(status: str, text: bytes, model: str, refusals: list[tuple[str, str]]) -> MemplanError:
    """The exception for a status of the C API."""
    message = text.decode(errors="replace")
    if status == "unknown_model":
        return UnknownModelError(message, model)
    if status == "unsupported":
        return UnsupportedError(message, refusals=[{"key": key, "reason": reason} for key, reason in refusals])
    kinds = {
        "invalid_argument": InputError,
        "bad_input": InputError,
        "timed_out": TimedOutError,
        "cancelled": CancelledError,
    }
    return kinds.get(status, InternalError)(message)
