"""The JSON and YAML files that a script loads."""

from __future__ import annotations

import importlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base_errors import InputError
from . import operators
from .observed import Observed
from .run import Run
from .source import MOST_CODE_BYTES, decode, read_bytes
from .values import UNKNOWN, Place, Record, Unknown

LOADERS = ("json.load", "json.loads", "yaml.safe_load", "yaml.full_load", "yaml.load")
_MOST_VALUES = 10_000  # a file with more holds data, not settings


@dataclass(frozen=True)
class OpenFile(Unknown):
    """A file that the script opened for reading, or the text that it read from it."""

    name: str = ""


def _count(values: list[Any]) -> None:
    """Raises ValueError past _MOST_VALUES nested values. Each YAML alias counts in full, since it is expanded."""
    for value in values:
        inner = getattr(value, "value", value)
        values += inner.values() if isinstance(inner, dict) else inner if isinstance(inner, list | tuple) else ()
        if len(values) > _MOST_VALUES:
            raise ValueError


def _parse(text: str, loader: str) -> Any:
    if loader.startswith("json."):
        _count([document := json.loads(text)])
        return document
    yaml = importlib.import_module("yaml")
    try:
        _count([yaml.compose(text, yaml.SafeLoader)])
        return yaml.safe_load(text)
    except (yaml.YAMLError, ArithmeticError, AttributeError, LookupError):  # a value may not fit its tag
        return UNKNOWN


def _stand_in(run: Run, value: Any, place: Place) -> Any:
    run.tick()
    if isinstance(value, list):
        return operators.bounded([_stand_in(run, item, place) for item in value])
    if not isinstance(value, dict):
        return operators.bounded(value)
    record = Record("dict", place, run.clock)
    for key, item in value.items():
        run.store(record, key, _stand_in(run, item, place), place)
    return record


def load(run: Run, seen: Observed, file: OpenFile, loader: str, folder: Path, place: Place) -> Any:
    """Looks beside the script and in the working directory. If both have such a file, the value is unknown."""
    found = {os.path.realpath(path) for path in (folder / file.name, file.name) if os.path.isfile(path)}
    try:
        (path,) = found
        content = read_bytes(Path(path), MOST_CODE_BYTES)
    except (InputError, ValueError):
        return UNKNOWN
    try:
        document = _parse(decode(content, file.name), loader)
    except InputError as error:  # not raised, since the file may hold nothing that bears on memory
        seen.undecoded[file.name] = str(error)
        return UNKNOWN
    except (ImportError, RecursionError, ValueError):
        return UNKNOWN
    return _stand_in(run, document, place)
