"""Turns an answer's JSON into the dataclasses that describe it."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_hints = functools.cache(typing.get_type_hints)


def convert(kind: Any, data: Any) -> Any:
    if data is None:
        return None
    if isinstance(kind, types.UnionType):  # only ever `X | None`
        return convert(typing.get_args(kind)[0], data)
    if typing.get_origin(kind) is list:
        return [convert(typing.get_args(kind)[0], item) for item in data]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: convert(hint, data[name]) for name, hint in _hints(kind).items() if name in data})
    return data


class Member(Generic[T]):
    """An attribute that is built, when first read, from the member of the same name in its owner's `_data`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        (kind,) = typing.get_args(vars(self)["__orig_class__"])
        value: T = vars(instance).setdefault(self.name, convert(kind, instance._data.get(self.name)))
        return value
