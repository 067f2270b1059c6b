"""Calls the library in a context that holds the caller's profiles, and any model that had to be fetched."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from . import _native
from ._base_errors import UnknownModelError
from ._hub import fetch_config

T = TypeVar("T")
Profiles = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def in_context(call: Callable[[str], T], profiles: Profiles) -> T:
    """Passes `call` a context's options as JSON. If the model is unknown, fetches its config and calls again."""
    folders = [profiles] if isinstance(profiles, str | os.PathLike) else profiles
    context: dict[str, Any] = {"profiles": [os.fspath(folder) for folder in folders]}
    try:
        return call(json.dumps(context))
    except UnknownModelError as error:
        unknown = error
    context["hub_cache"] = fetch_config(unknown)
    return call(json.dumps(context))


def run(command: str, request: _native.Request, options: Mapping[str, Any], profiles: Profiles) -> _native.Answer:
    """Runs a command of the C API."""
    return in_context(lambda context: _native.run(command, request, json.dumps(options), context), profiles)
