"""Casts of a model's modules and parameters, which scripts make in loops."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any

from .observed import Observed
from .run import Run
from .values import UNKNOWN, Call, Field, Place, Symbol, Unknown

_METHODS = {"half": "float16", "bfloat16": "bfloat16", "float": "float32", "double": "float64"}
# For each setting, the `if` tests that select only parameters which that setting casts.
_GUARDS = {
    "upcast_layernorm": re.compile(
        r"'[\w.]*norm[\w.]*' in \w+(\.lower\(\))?|isinstance\(\w+, [\w.]*Norm\)|\w+\.(ndim|dim\(\)) == 1"
    ),
    "upcast_trainable": re.compile(r"\w+\.requires_grad|'lora\w*' in \w+(\.lower\(\))?"),
}


@dataclass(frozen=True)
class Cast(Unknown):
    """A tensor's copy in another dtype."""

    dtype: Any = UNKNOWN


def dtype_of(method: str, call: Call) -> Any:
    """The dtype that the method casts to, or None. An unknown `to(x)` is a move, unless x has "type" in its name."""
    if method not in ("to", "type"):
        return _METHODS.get(method)
    for value, place in (*call.positional, *call.keywords.values()):
        if isinstance(value, Symbol):
            return value.name if value.path.startswith("torch.") else UNKNOWN
        if isinstance(value, Unknown) and (method == "type" or "type" in place.code()):
            return UNKNOWN
    return None


def note(run: Run, seen: Observed, dtype: Any, place: Place) -> None:
    """Records a cast in place. The `if` tests around it tell which parts of the model it covers."""
    tests = [ast.unparse(test) for guard in run.guards for test in _conjuncts(guard)]
    setting = next((key for key, pattern in _GUARDS.items() if any(map(pattern.fullmatch, tests))), None)
    if dtype != "float32" or setting is None:
        seen.not_counted["this cast of the model's weights"] = place
    elif setting == "upcast_trainable" and not seen.may_have_adapters():
        seen.early_upcast = place
    else:
        seen.settings[setting] = Field(True, place)


def _conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
