"""Values that act as plain ones, and remember the expression that gave them.

A branch on one is reported as a condition. Python lets some uses pass unseen, such as an index into a tuple, and
`exploring` finds those by tracing other sizes.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .expressions import OPERATORS, Expression, constant

Listener = Callable[[Expression, bool], bool]  # returns the outcome to go on with
_listeners: list[Listener] = []


class NotLearnable(Exception):
    """The model does something that a profile cannot hold."""


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def decide(condition: Expression, outcome: bool) -> bool:
    if isinstance(condition, tuple) and condition[0] == "not":
        return not decide(condition[1], not outcome)
    return _listeners[-1](condition, outcome) if _listeners else outcome


class Symbol:
    expression: Expression
    value: Any

    def __deepcopy__(self, _memo: Any) -> Symbol:
        return self

    def __copy__(self) -> Symbol:
        return self


def plain(value: Any) -> Any:
    if isinstance(value, Symbol):
        return value.value
    if isinstance(value, slice):
        return slice(plain(value.start), plain(value.stop), plain(value.step))
    if isinstance(value, list):
        return [plain(item) for item in value]
    return tuple(plain(item) for item in value) if isinstance(value, tuple) else value


def expression_of(value: Any) -> Expression:
    return value.expression if isinstance(value, Symbol) else constant(value)


def pinned(value: Any) -> Any:
    """The plain value, on the condition that it is this one."""
    if isinstance(value, Symbol):
        is_flag = isinstance(value.value, bool)
        same = ("==" if isinstance(value, str) else "is", value.expression, constant(value.value))
        decide(*((value.expression, value.value) if is_flag else (same, True)))
    return plain(value)


def symbol(value: Any, expression: Expression) -> Any:
    kind = Whole if isinstance(value, int) else Real if isinstance(value, float) else Text
    made = kind(value)
    made.value, made.expression = value, expression
    return made


def apply(name: str, *operands: Any) -> Any:
    value = OPERATORS[name](*map(plain, operands))
    if not any(isinstance(operand, Symbol) for operand in operands) or not isinstance(value, int | float | str):
        return value
    neutral = {"+": 0, "-": 0, "*": 1, "//": 1}.get(name, math.nan)
    if type(operands[-1]) is int and operands[-1] == neutral and isinstance(plain(operands[0]), int):
        return operands[0]
    return symbol(value, (name, *map(expression_of, operands)))


class Number(Symbol):
    def __bool__(self) -> bool:
        return decide(self.expression, bool(self.value))

    def __hash__(self) -> int:
        return hash(pinned(self))

    def __neg__(self) -> Any:
        return apply("-", 0, self)

    def __abs__(self) -> Any:
        return apply("max", self, -self)

    def __ceil__(self) -> Any:
        return apply("ceil", self)

    def __floor__(self) -> Any:
        return apply("int", apply("//", self, 1))

    def __round__(self, digits: int | None = None) -> Any:
        return apply("round", self) if digits is None else round(pinned(self), digits)

    def __divmod__(self, other: Any) -> Any:
        return apply("//", self, other), apply("%", self, other)

    def __repr__(self) -> str:
        return repr(self.value)


def _arithmetic(name: str, reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if isinstance(other, list | tuple | str):
            return OPERATORS[name](other, pinned(self)) if name == "*" else NotImplemented
        if not isinstance(other, int | float):
            return NotImplemented
        return apply(name, other, self) if reflected else apply(name, self, other)

    return method


def _comparison(name: str, swapped: bool, inverted: bool) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, str if isinstance(self, str) else int | float):
            return NotImplemented
        operands = (other, self) if swapped else (self, other)
        # PyTorch's own comparisons only check their arguments, and no size is infinite.
        by_torch = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        if by_torch or plain(other) in (math.inf, -math.inf):
            operands = plain(operands)
        result = apply(name, *operands)
        return apply("not", result) if inverted else result

    return method


for _method, _name in {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
}.items():
    setattr(Number, f"__{_method}__", _arithmetic(_name, False))
    setattr(Number, f"__r{_method}__", _arithmetic(_name, True))
for _method, _how in {
    "eq": ("==", False, False),
    "ne": ("==", False, True),
    "lt": ("<", False, False),
    "gt": ("<", True, False),
    "le": ("<", True, True),
    "ge": ("<", False, True),
}.items():
    setattr(Number, f"__{_method}__", _comparison(*_how))


class Whole(Number, int):  # type: ignore[misc]
    """A whole number, or a flag."""


class Real(Number, float):  # type: ignore[misc]
    pass


class Text(Symbol, str):
    __slots__ = ()
    __eq__ = _comparison("==", False, False)
    __ne__ = _comparison("==", False, True)

    def __hash__(self) -> int:
        return hash(pinned(self))


def _pinning(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(pinned(self), name)(*arguments)


for _method in ("__contains__", "__format__", "__str__", "__add__", "__iter__", "__getitem__"):
    setattr(Text, _method, _pinning(_method))
for _method in ("lower", "upper", "startswith", "endswith", "split", "replace"):
    setattr(Text, _method, _pinning(_method))


class Items(Symbol, list[Any]):
    """A list of the config. One with an item for each layer may have any length."""

    def __init__(self, value: Any, expression: Expression, by_layer: bool) -> None:
        super().__init__(value)
        self.value, self.expression, self.by_layer = value, expression, by_layer

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(iter(self))[slice(pinned(index.start), pinned(index.stop), pinned(index.step))]
        item = apply("at", self, index)
        if item is None:
            decide(("null", ("at", self.expression, expression_of(index))), True)
        return item

    def __contains__(self, item: Any) -> bool:
        return bool(apply("in", item, self))

    def __bool__(self) -> bool:
        return bool(apply("len", self))

    def __iter__(self) -> Iterator[Any]:
        if not self.by_layer:
            return (self[index] for index in range(pinned(apply("len", self))))
        decide(("holds_just", self.expression, *map(constant, sorted(set(self.value), key=str))), True)
        return iter(list(self.value))
