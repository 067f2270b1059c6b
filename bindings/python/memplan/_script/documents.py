"""The JSON and YAML files that a script loads."""

from __future__ import annotations

import importlib
import io
import json
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._base_errors import InputError
from . import operators
from .observed import Observed
from .run import Run
from .source import MOST_CODE_BYTES, decode, read_bytes
from .values import SCALARS, UNKNOWN, Place, Record, Unknown, is_record
from .workspace import Workspace

LOADERS = ("json.load", "json.loads", "yaml.safe_load", "yaml.full_load", "yaml.load")
WRITERS = ("json.dump", "yaml.dump", "yaml.safe_dump")
DUMPERS = ("json.dumps", "yaml.dump", "yaml.safe_dump")
_MOST_VALUES = _native.limit("script_loaded_values")


@dataclass(frozen=True)
class OpenFile(Unknown):
    """A file that the script opened for reading, or the text that it read from it."""

    name: str = ""


@dataclass(frozen=True)
class WrittenFile(Unknown):
    """A file that the script opened for writing."""

    name: str = ""
    doubt_since: int = 0  # what is written in another branch or loop than this one is not known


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


def _as_json(run: Run, value: Any) -> Any:
    """Raises ValueError if a part that may change memory is not known."""
    run.tick()
    if isinstance(value, list):
        return [_as_json(run, item) for item in value]
    if is_record(value, "dict") and not (value.unread or value.doubtful):
        return {
            name: _as_json(run, part.value)
            for name, part in value.fields.items()
            if not (isinstance(part.value, Unknown) and name.isascii() and _native.describe_key(name)[0] == "harmless")
        }
    if not isinstance(value, SCALARS):
        raise ValueError
    return value


def dump(run: Run, value: Any) -> str | None:
    """The value as JSON, which is YAML too. None if it is not known."""
    try:
        return json.dumps(_as_json(run, value), indent=1)
    except (RecursionError, ValueError):
        return None


def load_text(run: Run, text: str, loader: str, place: Place) -> Any:
    try:
        return _stand_in(run, _parse(text, loader), place)
    except (ImportError, RecursionError, ValueError) as error:
        if isinstance(error, InputError):  # a limit on the whole script
            raise
        return UNKNOWN


def load(run: Run, seen: Observed, file: OpenFile, loader: str, files: Workspace, place: Place) -> Any:
    """Looks beside the script and in the working directory. If both have such a file, the value is unknown."""
    if files.has_written(file.name):
        files.note_reading(file.name)
        text = files.text_of(file.name)
        return UNKNOWN if text is None else load_text(run, text, loader, place)
    found = {files.canonical(path) for path in (files.folder / file.name, file.name) if files.is_file(path)}
    try:
        (path,) = found
        content = read_bytes(path, MOST_CODE_BYTES, files)
    except (InputError, ValueError):
        return UNKNOWN
    try:
        text = decode(content, file.name)
    except InputError as error:  # not raised, since the file may hold nothing that bears on memory
        seen.undecoded[file.name] = str(error)
        return UNKNOWN
    return load_text(run, text, loader, place)
