"""Builds a request from paths, dicts and the training libraries' own config objects."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._base_errors import InputError
from ._context import UNRESTRICTED, Context
from ._files import Files
from ._trainers import trainer_named_by

_WORD = (str, os.PathLike, int, float)  # the types of a command's words
_FILE_SUFFIXES = (b".yaml", b".yml", b".json", b".txt")


def _class_names(value: object) -> list[str]:
    """Objects are known by the names of their classes, so that no library has to be imported."""
    return [cls.__name__ for cls in type(value).__mro__]


def _instead(value: object) -> str:
    """A hint for an error message: what to pass in place of a trainer or a model."""
    names = _class_names(value)
    if "Trainer" in names:
        return "; pass its `args` and its model's `config`, or add MemplanCallback to it"
    return "; pass its `config`" if {"PreTrainedModel", "PeftModel"} & set(names) else ""


def _plain(value: Any) -> Any:
    """The stand-in for a value that JSON cannot hold."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
        return str(value).removeprefix("torch.")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    if not isinstance(value, type):
        if hasattr(value, "to_dict"):
            return value.to_dict()
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    raise TypeError(f"cannot read a value of type {type(value).__name__}{_instead(value)}")


def to_json(settings: Mapping[str, Any], source: str) -> str:
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        return json.dumps(dict(settings), default=_plain)
    # Key by key, to name the value that JSON cannot hold, or to leave it out if it does not matter.
    members = []
    for key, value in settings.items():
        try:
            members.append(json.dumps({key: value}, default=_plain)[1:-1])
        except (TypeError, ValueError, RecursionError) as error:
            if _native.describe_key(str(key))[0] != "harmless":
                raise InputError(f"{source}: {key}: {error}") from None
    return "{" + ", ".join(members) + "}"


def _training_arguments(arguments: Any, request: _native.Request) -> dict[str, Any]:
    # TrainingArguments.to_dict would rewrite the dtypes in the caller's `model_init_kwargs`.
    settings = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(arguments) if field.init}
    if hasattr(settings.get("parallelism_config"), "to_json"):
        settings["parallelism_config"] = settings["parallelism_config"].to_json()
    # On a machine without a GPU, users must set one of these to make the object with bf16, so both are ignored.
    for key in ("use_cpu", "no_cuda"):
        if settings.pop(key, False):
            message = f"{type(arguments).__name__}: {key}: taken as off, since the estimate is for a GPU"
            request.add_notice("estimated-for-gpu", message, "")
    trainer = trainer_named_by(cls.__name__ for cls in type(arguments).__mro__ if cls.__module__.startswith("trl."))
    return settings | {"trainer": trainer}


def _add_object(request: _native.Request, source: Any) -> None:
    names = _class_names(source)
    if "TrainingArguments" in names:
        settings = _training_arguments(source, request)
    elif "PeftConfig" in names:
        settings = {"peft_config": source}
    elif "QuantizationConfigMixin" in names:
        settings = {"quantization_config": source}
    elif "PretrainedConfig" in names or "PreTrainedConfig" in names:
        settings = {"model": source}
    elif dataclasses.is_dataclass(source) and not isinstance(source, type):  # TRL's ModelConfig, or a script's own
        settings = _plain(source)
    elif "Namespace" in names:
        settings = vars(source)
    else:
        raise InputError(
            f"expected a path, a dict or a config object, not a value of type {names[0]}{_instead(source)}"
        )
    request.add_arguments(to_json(settings, names[0]), names[0])


def _add_file(request: _native.Request, path: bytes) -> None:
    try:
        request.add_file(path)
    except InputError as error:
        if not Files(request).exists(path) and not path.endswith(_FILE_SUFFIXES):
            error.args = (f"{error}; give a hub id as `model=`, and a command as a list of words",)
        raise


def add_source(request: _native.Request, source: Any, name: str) -> None:
    if isinstance(source, str | bytes | os.PathLike):
        path = os.fsencode(source)
        if b"\0" in path:
            raise InputError(f"{name}: a path cannot hold a null character")
        _add_file(request, path if Files(request).is_confined else os.path.expanduser(path))
    elif isinstance(source, Mapping) and isinstance(command := source.get("command"), str | list) and command:
        request.add_command([command] if isinstance(command, str) else [str(word) for word in command])  # as in `batch`
        if rest := {key: value for key, value in source.items() if key != "command"}:
            add_source(request, rest, name)
    elif isinstance(source, Mapping):
        request.add_document(to_json(source, name), name)
    elif isinstance(source, list | tuple) and source and all(isinstance(word, _WORD) for word in source):
        request.add_command([os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in source])
    elif source is not None:
        _add_object(request, source)


def add_keywords(request: _native.Request, settings: Mapping[str, Any], source: str = "keyword arguments") -> None:
    if settings.get("row_lengths") is not None:
        from ._lengths import length_settings

        settings = length_settings(settings["row_lengths"]) | {k: v for k, v in settings.items() if k != "row_lengths"}
    if settings:
        request.add_keywords(to_json(settings, source), source)


def build_request(
    sources: Iterable[Any], settings: Mapping[str, Any], context: Context = UNRESTRICTED
) -> _native.Request:
    request = context.new_request()
    for position, source in enumerate(sources, 1):
        add_source(request, source, f"argument {position}")
    add_keywords(request, settings)
    return request
