"""Python's operators and built-in functions on known values. Each gives Unknown where it cannot tell."""

from __future__ import annotations

import ast
import math
import operator
import posixpath
from collections.abc import Callable
from typing import Any

from .. import _native
from .values import (
    SCALARS,
    UNKNOWN,
    Between,
    Fallback,
    FewItems,
    Instance,
    LeftToCommand,
    Record,
    Symbol,
    Unknown,
    UnlessCheckpointing,
    is_record,
    truth,
)

LONGEST = _native.limit("script_text")  # of a text or list that is computed, so that every operation is quick

CHECKPOINTING = LeftToCommand("gradient_checkpointing")

_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "str": str,
    "bool": bool,
    "len": len,
    "min": min,
    "max": max,
    "abs": abs,
    "list": list,
    "tuple": list,
    "set": lambda items=(): list(dict.fromkeys(items)),
    "sorted": sorted,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "pathlib.Path": posixpath.join,
    "os.path.join": posixpath.join,
    "os.path.dirname": posixpath.dirname,
    "range": lambda *bounds: list(range(*bounds)[: LONGEST + 1]),
}
_TEXT_METHODS = ("lower", "upper", "strip", "lstrip", "rstrip", "split", "startswith", "endswith")


def is_constant(value: Any) -> bool:
    return all(isinstance(item, SCALARS) for item in (value if isinstance(value, list) else [value]))


def bounded(value: Any) -> Any:
    if isinstance(value, str | list):
        return value if len(value) <= LONGEST else UNKNOWN
    if isinstance(value, int | float):
        return value if abs(value) < 2**63 else UNKNOWN
    return value if value is None else UNKNOWN


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return bounded(function(*arguments))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return UNKNOWN


def with_fallbacks(operation: Callable[..., Any], *operands: Any) -> Any:
    """Applies the operation. If an operand is a Fallback, its default is used and the result is a Fallback too."""
    result = operation(*(each.value if isinstance(each, Fallback) else each for each in operands))
    if not any(isinstance(each, Fallback) for each in operands):
        return result
    return Fallback(result) if is_constant(result) else UNKNOWN


def most_items(value: Any) -> int | None:
    """A bound on the length of a list. In a list, an unknown item may stand for any number."""
    if isinstance(value, list) and all(isinstance(item, (*SCALARS, Instance)) for item in value):
        return len(value)
    return value.most if isinstance(value, FewItems) and not value.additions else None


def binary(op: ast.operator, left: Any, right: Any) -> Any:
    most, more = most_items(left), most_items(right)
    if most is not None and isinstance(op, ast.Sub):  # of sets
        return FewItems(most)
    if most is not None and more is not None and isinstance(op, ast.Add) and FewItems in (type(left), type(right)):
        return FewItems(most + more)
    if isinstance(op, ast.Add) and isinstance(left, str | list) and type(left) is type(right):
        return attempt(operator.add, left, right)
    if isinstance(op, ast.Div) and isinstance(left, str) and isinstance(right, str):  # paths
        return attempt(posixpath.join, left, right)
    numbers = isinstance(left, int | float) and isinstance(right, int | float)
    if not numbers or type(op) not in _BINARY or (isinstance(op, ast.Pow | ast.LShift) and right > 64):
        return UNKNOWN
    return attempt(_BINARY[type(op)], left, right)


def unary(op: ast.unaryop, value: Any) -> Any:
    if isinstance(op, ast.Not) and value == CHECKPOINTING:
        return UnlessCheckpointing()
    if isinstance(op, ast.Not):
        return UNKNOWN if truth(value) is None else not truth(value)
    return -value if isinstance(op, ast.USub) and isinstance(value, int | float) else UNKNOWN


def _comparable(value: Any) -> Any:
    """A value that compares as the script's would. A dtype is known by its name, and any other import is not known."""
    if isinstance(value, list):
        items = [UNKNOWN if isinstance(item, list) else _comparable(item) for item in value]
        return UNKNOWN if UNKNOWN in items else items
    known = isinstance(value, SCALARS) or (isinstance(value, Symbol | Record) and truth(value) is not None)
    return value if known else UNKNOWN


def _at_bound(value: Any, bound: str) -> Any:
    if isinstance(value, list):
        return [getattr(item, bound) if isinstance(item, Between) else item for item in value]
    return getattr(value, bound) if isinstance(value, Between) else value


def compare(op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE):  # these hold between two bounds if they hold at both
        least = _compare(op, _at_bound(left, "least"), _at_bound(right, "most"))
        return least if least == _compare(op, _at_bound(left, "most"), _at_bound(right, "least")) else UNKNOWN
    return _compare(op, left, right)


def _compare(op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(op, ast.In | ast.NotIn) and is_record(right, "dict"):
        right = UNKNOWN if right.unread or any(isinstance(f.value, Unknown) for f in right.fields.values()) else right
        right = list(right.fields) if isinstance(right, Record) else right
    left, right = _comparable(left), _comparable(right)
    return UNKNOWN if UNKNOWN in (left, right) else attempt(_COMPARISONS[type(op)], left, right)


def call_builtin(path: str, *arguments: Any) -> Any:
    known = path in _FUNCTIONS and all(map(is_constant, arguments))
    return attempt(_FUNCTIONS[path], *arguments) if known else UNKNOWN


def call_text_method(text: Any, name: str, *arguments: Any) -> Any:
    known = isinstance(text, str) and name in _TEXT_METHODS and all(map(is_constant, arguments))
    return attempt(getattr(text, name), *arguments) if known else UNKNOWN
