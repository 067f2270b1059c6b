"""Python's own functions as a model's code sees them while it is traced: they keep symbols as symbols."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import torch

from . import configs
from .symbols import Items, Number, Symbol, apply, pinned


class Loops(Protocol):
    """What a tracer makes of the loops that may be over layers."""

    def range(self, start: Any, stop: Any) -> Iterable[Any]: ...
    def enumerate(self, items: Any) -> Iterator[tuple[Any, Any]] | None: ...


def _in_place_of(real: type, make: Callable[..., Any]) -> type:
    """Still a type, for `isinstance`."""
    members = {
        "__call__": lambda _cls, *arguments: make(*arguments),
        "__instancecheck__": lambda _cls, value: isinstance(value, real),
    }
    made: type = type("Standin", (type,), members)(real.__name__, (), {})
    return made


class _OrderedSet(set[Any]):
    """So that a trace does not depend on the seed of Python's hashes."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=str))


def _is_size(value: Any) -> bool:
    return isinstance(value, Symbol) and value.expression[0] == "size"


def _extreme(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*values: Any, **options: Any) -> Any:
        numbers = len(values) > 1 and not options and all(isinstance(value, int | float) for value in values)
        if numbers and name == "min" and values[0].__class__ is int and values[0] == 0 and _is_size(values[1]):
            return 0
        return apply(name, *values) if numbers else real(*values, **options)

    return choose


def _len(items: Any) -> Any:
    if isinstance(items, torch.Tensor):
        return items.shape[0]
    return apply("len", items) if isinstance(items, Items) else len(items)


def _isinstance(value: Any, kinds: Any) -> bool:
    is_flag = isinstance(value, Number) and isinstance(value.value, bool)
    return isinstance(getattr(value, "value", value) if is_flag or hasattr(value, "is_dtype") else value, kinds)


def replacements(loops: Loops) -> dict[str, Any]:
    def range_of(*bounds: Any) -> Iterable[Any]:
        if len(bounds) < 3 and isinstance(bounds[-1], Symbol):
            return loops.range(bounds[0] if len(bounds) == 2 else 0, bounds[-1])
        return range(*map(pinned, bounds))

    def enumerate_of(items: Any, start: int = 0) -> Iterator[tuple[Any, Any]]:
        return (None if start else loops.enumerate(items)) or enumerate(items, start)

    return {
        "int": _in_place_of(int, lambda x=0: apply("int", x) if isinstance(x, Number) else int(x)),
        "float": _in_place_of(float, lambda x=0: apply("*", x, 1.0) if isinstance(x, Number) else float(x)),
        "set": _in_place_of(set, _OrderedSet),
        "min": _extreme("min", min),
        "max": _extreme("max", max),
        "len": _len,
        "isinstance": _isinstance,
        "range": range_of,
        "enumerate": enumerate_of,
        "getattr": configs.get_attribute,
        "hasattr": configs.has_attribute,
    }
