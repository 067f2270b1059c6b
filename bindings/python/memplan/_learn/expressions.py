"""The expressions of a learned profile, which docs/contributing/learned-families.md defines.

One is a number, None, a name, or a tuple of an operator and its operands.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Expression = Any
Lookup = Callable[[str], Any]

LAYER, ROWS, TOKENS, PADDED, ATTENTION, DTYPE = "$layer", "$rows", "$tokens", "$padded", "$attention", "$dtype"
OF_TENSORS = ("size", "dtype")


def _override(by_layer: Any, layer: int, key: str) -> Any:
    return next((own.get(key) for index, own in (by_layer or {}).items() if int(index) == layer), None)


OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "==": operator.eq,
    "is": operator.eq,  # of a number that the code used as a plain one
    "<": operator.lt,
    "not": operator.not_,
    "min": min,
    "max": max,
    "int": int,
    "ceil": math.ceil,
    "round": round,
    "null": lambda value: value is None,
    "at": operator.getitem,
    "len": len,
    "in": lambda item, items: item in items,
    "find": lambda items, item: list(items).index(item),
    "holds_just": lambda items, *kinds: set(items) == set(kinds),
    "recurs": lambda items, index, end: items[index] in items[index + 1 : max(end, 0)],
    "list": lambda *items: list(items),
    "override": _override,
}


def constant(value: Any) -> Expression:
    if isinstance(value, str):
        return ("text", str.__str__(value))
    return ("list", *map(constant, value)) if isinstance(value, list | tuple) else value


def evaluate(expression: Expression, lookup: Lookup) -> Any:
    if isinstance(expression, str):
        return lookup(expression)
    if not isinstance(expression, tuple):
        return expression
    name, *operands = expression
    if name == "text":
        return operands[0]
    values = (evaluate(operand, lookup) for operand in operands)
    if name == "and":
        return all(values)
    if name == "else":
        return next((value for value in values if value is not None), None)
    return OPERATORS[name](*values)


def attempt(expression: Expression, lookup: Lookup) -> Any:
    """The value, or the error that stood in its way."""
    try:
        return evaluate(expression, lookup)
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        return error


def truth(expression: Expression, lookup: Lookup) -> bool | None:
    value = attempt(expression, lookup)
    return None if isinstance(value, Exception) else bool(value)


def parts(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, tuple) and expression[0] != "text":
        for operand in expression[1:]:
            yield from parts(operand)


def names_in(expression: Expression) -> set[str]:
    return {part for part in parts(expression) if isinstance(part, str)}


@functools.cache
def reads_tensors(expression: Expression) -> bool:
    return any(isinstance(part, tuple) and part[0] in OF_TENSORS for part in parts(expression))


def rewrite(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """Applies `change` from the leaves up."""
    if isinstance(expression, tuple) and expression[0] != "text":
        expression = (expression[0], *(rewrite(operand, change) for operand in expression[1:]))
    return change(expression)


def negated(condition: Expression) -> Expression:
    return condition[1] if isinstance(condition, tuple) and condition[0] == "not" else ("not", condition)


def joined(name: str, conditions: Iterable[Expression]) -> Expression:
    """With `and` or `or`."""
    distinct = list(dict.fromkeys(conditions))
    if name == "or" and any(condition is True for condition in distinct):
        return True
    return (name, *distinct) if len(distinct) > 1 else distinct[0] if distinct else name == "and"
