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
    """The request asks for something that changes memory and is not modelled."""

    __module__ = _HOME


class UnknownModelError(InputError):
    """A hub id has no profile and no cached copy, and its config.json could not be fetched."""

    __module__ = _HOME

    def __init__(self, message: str, model: str = "") -> None:
        super().__init__(message)
        self.model = model


class MissingPackageError(MemplanError, ImportError):
    """An optional package is needed, and is not installed."""

    __module__ = _HOME


class InternalError(MemplanError):
    """A fault in memplan, or a lack of memory in this process."""

    __module__ = _HOME


class MemplanWarning(UserWarning):
    """What MemplanCallback has to say before the first step."""

    __module__ = _HOME


def from_status(status: str, text: bytes, model: str) -> MemplanError:
    """The exception for a status of the C API."""
    message = text.decode(errors="replace")
    if status == "unknown_model":
        return UnknownModelError(message, model)
    kinds = {"invalid_argument": InputError, "bad_input": InputError, "unsupported": UnsupportedError}
    return kinds.get(status, InternalError)(message)
