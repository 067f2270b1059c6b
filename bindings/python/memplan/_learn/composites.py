"""The functions that PyTorch builds from others, written out, so that their temporaries are traced too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from .frames import fresh
from .recording import Recorder
from .symbols import NotLearnable, pinned, plain


def _step(tracer: Recorder, op: str, inputs: list[Any], arguments: list[Any], compute: Callable[[], Any]) -> Any:
    with tracer.unseen():
        result = fresh(compute())
    tracer.emit(op, inputs, arguments, [result])
    return result


def _slice(tracer: Recorder, x: Any, axis: int, part: slice) -> Any:
    if any(isinstance(end, torch.Tensor) for end in (part.start, part.stop)):
        raise NotLearnable("a slice whose ends depend on the data")
    where = (*[slice(None)] * (axis % x.dim()), plain(part))
    return _step(tracer, "slice", [x], [axis, part.start, part.stop, part.step], lambda: x[where])


def _get_item(tracer: Recorder, x: Any, index: Any) -> Any:
    items = list(index) if isinstance(index, tuple) else [index]
    spanned = x.dim() - sum(item is not None and item is not Ellipsis for item in items)
    axis, picks, whole = 0, {}, x
    for item in items:
        if item is None:
            x = x.unsqueeze(axis)
        elif isinstance(item, int):
            x = x.select(axis, item)
            continue
        elif isinstance(item, torch.Tensor | list):
            picks[axis] = item if isinstance(item, torch.Tensor) else torch.zeros(len(item), dtype=torch.int64)
        elif isinstance(item, slice) and any(end is not None for end in (item.start, item.stop, item.step)):
            x = _slice(tracer, x, axis, item)
        axis += spanned if item is Ellipsis else 1
    if not picks:
        return _slice(tracer, x, 0, slice(None)) if x is whole and x.dim() else x
    indices = [picks.get(axis) for axis in range(max(picks) + 1)]
    if any(pick.dtype.value == torch.bool for pick in picks.values()):
        raise NotLearnable("an index by a mask, whose result depends on the data")
    where = tuple(slice(None) if pick is None else pick for pick in indices)
    return _step(tracer, "index", [x, *indices], [], lambda: x[where])


def _set_item(tracer: Recorder, x: Any, _index: Any, value: Any) -> None:
    if isinstance(value, torch.Tensor):
        tracer.overwrite("assign_", [x, value], [])
    else:
        tracer.overwrite("mul_number_", [x], [False])


def _flatten(_tracer: Recorder, x: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    return x.reshape(*x.shape[:start_dim], -1, *x.shape[end_dim % x.dim() + 1 :])


def _unflatten(_tracer: Recorder, x: Any, dim: int, sizes: Any) -> Any:
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim % x.dim() + 1 :])


def _stack(_tracer: Recorder, tensors: Any, dim: int = 0) -> Any:
    return torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def _unbind(_tracer: Recorder, x: Any, dim: int = 0) -> Any:
    return tuple(part.squeeze(dim) for part in x.split(1, dim))


def _tensor_split(tracer: Recorder, x: Any, ends: Any, dim: int = 0) -> Any:
    if isinstance(ends, int):
        return x.chunk(ends, dim)
    return tuple(_slice(tracer, x, dim, slice(*pair)) for pair in zip([0, *ends], [*ends, None], strict=True))


def _moved(_tracer: Recorder, x: Any, source: int, destination: int) -> Any:
    axes = list(range(x.dim()))
    axes.insert(destination % x.dim(), axes.pop(source))
    return x.permute(axes)


def _normalize(_tracer: Recorder, x: Any, p: Any = 2, dim: Any = 1, eps: Any = 1e-12, **_: Any) -> Any:
    return x / x.norm(p, dim, keepdim=True).clamp_min(eps).expand_as(x)


def _with_product(tracer: Recorder, base: Any, batch1: Any, batch2: Any, **_factors: Any) -> Any:
    """`baddbmm` and `addmm`"""
    product = batch1 @ batch2
    product += base
    return product


def _einsum(tracer: Recorder, equation: Any, *operands: Any) -> Any:
    tensors = list(operands[0] if isinstance(operands[0], list | tuple) else operands)
    sources, arrow, target = pinned(equation).replace(" ", "").partition("->")
    pairs = zip(tensors, sources.split(","), strict=True)
    spread = max((x.dim() - len(word) + 3 for x, word in pairs if "..." in word), default=0)
    words, target = sources.replace("...", "0123456"[:spread]).split(","), target.replace("...", "0123456"[:spread])
    if not arrow or len(tensors) != 2 or any(len(set(word)) != x.dim() for x, word in zip(tensors, words, strict=True)):
        raise NotLearnable(f"`einsum` of the form {equation}")
    summed = sorted(set("".join(words)) - set(target))
    sizes: dict[str, Any] = {}
    for x, word in zip(tensors, words, strict=True):
        sizes.update(zip(word, x.shape, strict=True))
    shared = [letter for letter in target if all(letter in word for word in words)]
    left, right = ([letter for letter in target if letter in word and letter not in shared] for word in words)

    def as_batch(x: Any, word: str, groups: list[list[str]]) -> Any:
        arranged = x.permute([word.index(letter) for group in groups for letter in group])
        return arranged.reshape([functools.reduce(operator.mul, map(sizes.get, group), 1) for group in groups])

    first, second = (_step(tracer, "autocast_low", [x], [], lambda x=x: x) for x in tensors)  # type: ignore[misc]
    product = as_batch(first, words[0], [shared, left, summed]) @ as_batch(second, words[1], [shared, summed, right])
    order = [*shared, *left, *right]
    return product.reshape([sizes[letter] for letter in order]).permute([order.index(letter) for letter in target])


def _differences(tracer: Recorder, x: Any, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    whole = torch.cat([part for part in (prepend, x, append) if part is not None], dim)
    return _slice(tracer, whole, dim, slice(1, None)) - _slice(tracer, whole, dim, slice(None, -1))


def _windows(tracer: Recorder, x: Any, dimension: int, size: Any, step: Any) -> Any:
    return _step(tracer, "unfold", [x], [dimension, size, step], lambda: x.unfold(*plain((dimension, size, step))))


def _glu(_tracer: Recorder, x: Any, dim: int = -1) -> Any:
    first, second = x.chunk(2, dim)
    return first * second.sigmoid()


COMPOSITES: dict[str, Callable[..., Any]] = {
    "getitem": _get_item,
    "setitem": _set_item,
    "flatten": _flatten,
    "unflatten": _unflatten,
    "stack": _stack,
    "unbind": _unbind,
    "tensor_split": _tensor_split,
    "movedim": _moved,
    "moveaxis": _moved,
    "normalize": _normalize,
    "baddbmm": _with_product,
    "addmm": _with_product,
    "einsum": _einsum,
    "glu": _glu,
    "atleast_2d": lambda _, x: x.reshape(1, -1) if x.dim() < 2 else x,
    "diff": _differences,
    "unfold": _windows,
    "narrow": lambda tracer, x, dim, start, length: _slice(tracer, x, dim, slice(start, start + length)),
    "index_select": lambda _, x, dim, index: x[(*[slice(None)] * (dim % x.dim()), index)],
    "expand_as": lambda _, x, other: x.expand(other.shape),
    "view_as": lambda _, x, other: x.reshape(other.shape),
    "reshape_as": lambda _, x, other: x.reshape(other.shape),
    "tile": lambda _, x, times: x.repeat(*[1] * (x.dim() - len(times)), *times),
    "square": lambda _, x: x.pow(2),
    "rtruediv": lambda _, x, number: x.reciprocal() * number,
    "outer": lambda _, x, other: x.unsqueeze(1) * other,
    "argsort": lambda _, x, *options, **named: x.sort(*options, **named)[1],
    "T": lambda _, x: x.permute(list(reversed(range(x.dim())))),
    "t": lambda _, x: x.transpose(0, 1),
    "mT": lambda _, x: x.transpose(-1, -2),
}
