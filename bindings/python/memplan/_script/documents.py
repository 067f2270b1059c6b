"""The JSON and YAML files that a script loads."""

from __future__ import annotations

import importlib
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _native
from .._base_errors import InputError
from .._files import Files
from . import operators
from .observed import Observed
from .run import Run
from .source import MOST_CODE_BYTES, decode, read_bytes
from .values import UNKNOWN, Place, Record, Unknown

LOADERS = ("json.load", "json.loads", "yaml.safe_load", "yaml.full_load", "yaml.load")
_MOST_VALUES = _native.limit("script_loaded_values")


@dataclass(frozen=True)
class OpenFile(Unknown):
    """A file that the script opened for reading, or the text that it read from it."""

    name: str = ""


class _InterruptibleText(io.StringIO):
    """PyYAML can take seconds, and reads a stream in small blocks."""

    def read(self, size: int | None = -1, /) -> str:
        _native.stop_if_interrupted()
        return super().read(size)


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
        _count([yaml.compose(_InterruptibleText(text), yaml.SafeLoader)])
        return yaml.safe_load(_InterruptibleText(text))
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


def load(run: Run, seen: Observed, file: OpenFile, loader: str, folder: Path, files: Files, place: Place) -> Any:
    """Looks beside the script and in the working directory. If both have such a file, the value is unknown."""
    found = {files.canonical(path) for path in (folder / file.name, file.name) if files.is_file(path)}
    try:
        (path,) = found
        content = read_bytes(path, MOST_CODE_BYTES, files)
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
