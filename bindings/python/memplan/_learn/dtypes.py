"""A tensor's dtype as a symbol, since `x.to(y.dtype)` means another cast under another precision."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from .expressions import DTYPE, Expression
from .symbols import NotLearnable, Symbol, decide, plain

TRACED = torch.bfloat16
_NAMES = ("bool", "uint8", "int8", "int32", "int64", "float8_e4m3fn", "float16", "bfloat16", "float32", "float64")
# PyTorch rejects the symbol before a mode could see the call.
_METHODS = "to type view new_zeros new_ones new_full new_empty new_tensor softmax log_softmax sum mean cumsum"
_FUNCTIONS = (
    "zeros ones full empty arange linspace eye tensor as_tensor zeros_like ones_like full_like empty_like rand randn "
    "softmax log_softmax sum mean cumsum promote_types"
)


def expression_of(dtype: Any) -> Expression:
    """The traced dtype stands for the model's."""
    name = str(dtype).removeprefix("torch.")
    if name not in _NAMES:
        raise NotLearnable(f"the dtype {name}")
    return DTYPE if dtype == TRACED else ("text", name)


class Dtype(Symbol):
    is_dtype = True

    def __init__(self, value: Any, expression: Expression) -> None:
        self.value, self.expression = value, expression

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Dtype | torch.dtype):
            return NotImplemented
        theirs = other.expression if isinstance(other, Dtype) else ("text", str(other).removeprefix("torch."))
        return decide(("==", self.expression, theirs), bool(self.value == plain(other)))

    def __hash__(self) -> int:
        return hash(self.value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.value, name)


@contextlib.contextmanager
def accepted(dispatch: Callable[..., Any]) -> Iterator[None]:
    def through(name: str, real: Any) -> Any:
        return lambda *arguments, **options: dispatch(name, real, arguments, options)

    with contextlib.ExitStack() as stack:
        for holder, names in ((torch.Tensor, _METHODS), (torch, _FUNCTIONS)):
            for name in names.split():
                stack.enter_context(mock.patch.object(holder, name, through(name, getattr(holder, name))))
        for name in ("finfo", "iinfo"):
            real = getattr(torch, name)
            stack.enter_context(mock.patch.object(torch, name, lambda dtype, real=real: real(plain(dtype))))
        yield
