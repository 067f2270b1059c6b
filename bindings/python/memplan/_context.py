"""What one call of the package may reach, and how long it may take."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from . import _native
from ._base_errors import InputError, TimedOutError, UnknownModelError
from ._hub import fetch_config
from ._versions import new_request

T = TypeVar("T")
Profiles = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Confine = str | os.PathLike[str] | None
Cancel = Callable[[], bool] | None

_SECONDS_BETWEEN_CHECKS = 0.02


def abandonable(call: Callable[[], T]) -> T:
    """For code that cannot be interrupted: it runs on a thread, which is left to itself if the call must end."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    while not wait([future], _SECONDS_BETWEEN_CHECKS).done:
        _native.stop_if_interrupted()
    return future.result()


@dataclasses.dataclass(frozen=True)
class Context:
    """The keywords of `estimate` that are no settings. The time runs from when this is made."""

    profiles: Profiles = ()
    confine: Confine = None
    timeout_ms: float | None = None
    cancel: Cancel = None
    started: float = dataclasses.field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if not isinstance(self.confine, str | os.PathLike | None) or self.confine == "":
            raise InputError(f"confine: expected a folder or 'none', not {self.confine!r}")
        timeout = self.timeout_ms
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout <= 2**40):
            raise InputError(f"timeout_ms: expected a number above 0, not {timeout!r}")
        if self.cancel is not None and not callable(self.cancel):
            raise InputError("cancel: expected a function, such as an Event's `is_set`")

    def confinement(self) -> str | None:
        """As the C API takes it, and whatever the working directory later is."""
        if self.confine is None or self.confine == "none":
            return None if self.confine is None else "none"
        return os.path.join(os.getcwd(), os.path.expanduser(self.confine))

    def empty_request(self) -> _native.Request:
        return (
            _native.Request() if self.confine is None else _native.Request(json.dumps({"confine": self.confinement()}))
        )

    def new_request(self) -> _native.Request:
        """Unless it is confined, it assumes the installed versions."""
        return new_request() if self.confine is None else self.empty_request()

    def limited(self, work: Callable[[], T]) -> T:
        """Runs `work` on this thread, in the time that is left and until it is cancelled."""
        if self.timeout_ms is None and self.cancel is None:
            return work()
        left = 0
        if self.timeout_ms is not None:
            left = math.ceil(self.timeout_ms - (time.monotonic() - self.started) * 1000)
            if left <= 0:
                raise TimedOutError("the time limit passed")
        return _native.run_limited(work, left, self.cancel)

    def call(self, call: Callable[[str], T], trusted_paths: Sequence[str] = ()) -> T:
        """Passes `call` the options of a context of the C API. If the model is unknown, fetches it and calls again."""
        folders = [self.profiles] if isinstance(self.profiles, str | os.PathLike) else self.profiles
        options = {
            "profiles": [os.fspath(folder) for folder in folders],
            "confine": self.confinement(),
            "trusted_paths": trusted_paths,
            "timeout_ms": self.timeout_ms and math.ceil(self.timeout_ms),  # for what a result renders later
        }
        try:
            return call(json.dumps(options))
        except UnknownModelError as error:
            if self.confine is not None:
                raise
            unknown = error
        return call(json.dumps(options | {"hub_cache": abandonable(lambda: fetch_config(unknown))}))

    def run(
        self, command: str, request: _native.Request, options: Mapping[str, Any], trusted_paths: Sequence[str] = ()
    ) -> _native.Answer:
        """Runs a command of the C API."""
        return self.call(lambda context: _native.run(command, request, json.dumps(options), context), trusted_paths)


UNRESTRICTED = Context()
