"""From a failed run's log to its cause."""

from __future__ import annotations

import copy
import json
import os
import tempfile
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import _native, types
from ._context import Cancel, Confine, Context, Profiles
from ._errors import UnsupportedError
from ._files import Files
from ._request import build_request
from ._typed import convert

Log = str | bytes | os.PathLike[str] | BaseException


class Explanation:
    """What `explain` returns. `causes` has the likeliest first, and is empty if nothing matches."""

    def __init__(self, answer: _native.Answer) -> None:
        self._data: dict[str, Any] = json.loads(answer.render("json"))
        self._text = answer.render("text").decode()
        self.summary: str = self._data["summary"]
        self.causes: list[types.Cause] = [convert(types.Cause, {"tensor": None} | one) for one in self._data["causes"]]

    def to_dict(self) -> dict[str, Any]:
        """What `memplan explain --json` prints."""
        return copy.deepcopy(self._data)

    def __repr__(self) -> str:
        return self._text.rstrip()


def _is_path(log: str, files: Files) -> bool:
    # An error message has spaces in it, and a path seldom does.
    return log.split(maxsplit=1) == [log] or files.is_file(log)


def explain(
    log: Log,
    *sources: object,
    profiles: Profiles = (),
    confine: Confine = None,
    timeout_ms: float | None = None,
    cancel: Cancel = None,
    **settings: Any,
) -> Explanation:
    """Names the cause behind a failed run.

    Args:
        log: The log's path or its text, or the exception that the run raised.
        sources: The job, as for `estimate`. It is optional; with it, the tensor that did not fit is named.
        profiles: Folders of your own models, cards and nodes.
        confine, timeout_ms, cancel, settings: As for `estimate`.

    Raises:
        InputError: The log cannot be read, or the job is wrong.
    """
    context = Context(profiles, confine, timeout_ms, cancel)
    return context.limited(lambda: Explanation(_explain(log, sources, settings, context)))


def _explain(log: Log, sources: Iterable[object], settings: dict[str, Any], context: Context) -> _native.Answer:
    options = {}
    try:
        request = build_request(sources, settings, context)
    except UnsupportedError as error:
        request, options = context.empty_request(), {"refusal": str(error)}
    if isinstance(log, BaseException):
        log = "".join(traceback.format_exception(log))
    if isinstance(log, os.PathLike) or (isinstance(log, str) and _is_path(log, Files(request))):
        return context.run("explain", request, options | {"log_file": os.fspath(log)})
    # Passed as a file, because the options' JSON is limited in size and must be UTF-8.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        path.write_bytes(log.encode(errors="replace") if isinstance(log, str) else log)
        return context.run("explain", request, options | {"log_file": str(path)}, trusted_paths=[str(path)])
