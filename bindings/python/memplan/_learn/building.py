"""Traces the construction of a model: its modules, and their parameters' shapes in terms of the config."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn

from .expressions import LAYER, Expression, names_in, rewrite
from .symbols import Items, Symbol, apply, expression_of, listening, pinned, plain, symbol

Conditions = dict[Expression, bool]
_FILLED = ("empty", "zeros", "ones", "rand", "randn", "full")
_RESHAPING = ("view", "reshape", "expand")


@dataclasses.dataclass(eq=False)
class Loop:
    count: Any
    owner: nn.Module | None
    index: int = 0
    conditions: list[Conditions] = dataclasses.field(default_factory=list)  # of each turn
    makes_modules: bool = False


def sizes_in(arguments: tuple[Any, ...]) -> list[Any]:
    """`f(2, 3)` or `f((2, 3))`"""
    return list(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple) else arguments)


def arange_length(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    given = dict(zip(("end",) if len(arguments) == 1 else ("start", "end", "step"), arguments, strict=False))
    given = {"start": 0, "step": 1} | given | options
    if plain(given["start"]) == 0 and plain(given["step"]) == 1 and isinstance(given["end"], int):
        return given["end"] - given["start"]
    return apply("ceil", apply("/", apply("-", given["end"], given["start"]), given["step"]))


def _constructor() -> Any:
    """The module whose `__init__` is running."""
    frame: Any = sys._getframe(2)
    while frame is not None:
        me = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        if isinstance(me, nn.Module) and not isinstance(me, nn.ModuleList | nn.ModuleDict):
            return me
        frame = frame.f_back
    return None


class Building(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.conditions: dict[nn.Module | None, Conditions] = {}
        self.shapes: dict[tuple[int, Any], tuple[Any, list[Any]]] = {}
        self.turns: dict[nn.Module, tuple[Loop, int]] = {}
        self.loops: list[Loop] = []
        self.loop: Loop | None = None

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        construct = nn.Module.__init__

        def note_turn(module: Any, *arguments: Any, **options: Any) -> None:
            construct(module, *arguments, **options)
            if self.loop is not None:
                self.turns[module] = (self.loop, self.loop.index)
                self.loop.makes_modules = True

        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(nn.Module, "__init__", note_turn))
            for kind in (nn.Linear, nn.Embedding, nn.LayerNorm, nn.modules.conv._ConvNd):
                stack.enter_context(mock.patch.object(kind, "reset_parameters", lambda _: None))
            with listening(self._note), torch.device("meta"), self:
                yield

    def _note(self, condition: Expression, outcome: bool) -> bool:
        owner = _constructor()
        of_turn = self.loop is not None and owner is self.loop.owner and LAYER in names_in(condition)
        (self.loop.conditions[-1] if self.loop and of_turn else self.conditions.setdefault(owner, {}))[condition] = (
            outcome
        )
        return outcome

    def range(self, start: Any, stop: Any) -> Iterable[Any]:
        if self.loop is not None:
            return range(pinned(start), pinned(stop))
        from_zero = not isinstance(start, Symbol) and start == 0
        turns = self._turns(stop if from_zero else stop - start)
        return _Range(turns if from_zero else (turn + start for turn in turns), start, stop)

    def enumerate(self, items: Any) -> Iterator[tuple[Any, Any]] | None:
        if self.loop is not None or not isinstance(items, Items) or not items.by_layer:
            return None
        return ((turn, items[turn]) for turn in self._turns(apply("len", items)))

    def _turns(self, count: Any) -> Iterator[Any]:
        self.loop = loop = Loop(count, _constructor())
        self.loops.append(loop)
        try:
            for loop.index in range(plain(count)):
                loop.conditions.append({})
                yield symbol(loop.index, LAYER)
        finally:
            self.loop = None

    def repeated(self, module: nn.Module) -> Loop | None:
        """The loop that made a list's items, one in each turn."""
        turns = [self.turns.get(item) for item in module] if isinstance(module, nn.ModuleList) else []
        loop = turns[0][0] if turns and turns[0] else None
        is_whole = loop and self.turns.get(module, (None,))[0] is not loop and len(turns) == plain(loop.count)
        return loop if is_whole and turns == [(loop, index) for index in range(len(turns))] else None

    def close(self, model: nn.Module) -> None:
        """Hands each turn's conditions to what it made. A loop that made anything else has a fixed count."""
        rolled = set()
        for module in model.modules():
            if loop := self.repeated(module):
                rolled.add(loop)
                for item, conditions in zip(module, loop.conditions, strict=True):
                    self.conditions.setdefault(item, {}).update(conditions)
        for loop in self.loops:
            if loop not in rolled and loop.makes_modules:
                own = self.conditions.setdefault(loop.owner, {})
                own["is", expression_of(loop.count), plain(loop.count)] = True
                for index, conditions in enumerate(loop.conditions):
                    own.update({at_index(condition, index): outcome for condition, outcome in conditions.items()})

    def shape_of(self, tensor: Any) -> list[Any]:
        with torch._C.DisableTorchFunction():
            known = self.shapes.get((tensor.untyped_storage()._cdata, tensor.shape))
            return known[1] if known else list(tensor.shape)

    def __torch_function__(self, function: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name in ("shape", "size") and len(arguments) == 1:
            return torch.Size(self.shape_of(arguments[0]))
        result = function(*plain(arguments), **{key: plain(value) for key, value in options.items()})
        if isinstance(result, torch.Tensor) and not (arguments and result is arguments[0]):
            with torch._C.DisableTorchFunction():
                shape = self._shape_made(name, arguments, options, list(result.shape))
                self.shapes[result.untyped_storage()._cdata, result.shape] = (result, shape)
        return result

    def _shape_made(self, name: str, arguments: Any, options: Any, sizes: list[int]) -> list[Any]:
        inputs = [self.shape_of(each) for each in arguments if isinstance(each, torch.Tensor)]
        stated: list[Any] = []
        if name in _FILLED:
            stated = sizes_in((options["size"],) if "size" in options else arguments[: 1 if name == "full" else None])
        elif name == "arange":
            stated = [arange_length(arguments, options)]
        elif name in _RESHAPING:
            stated = sizes_in(arguments[1:])
        elif name in ("cat", "stack"):
            inputs = [self.shape_of(each) for each in arguments[0]]
            inputs.append([sum(axis[1:], axis[0]) for axis in zip(*inputs, strict=False)])
        # Otherwise an axis is taken to be the nearest of its size that went in.
        others = [size for shape in inputs for size in shape] + [each for each in arguments if isinstance(each, Symbol)]
        shape = []
        for axis, size in enumerate(sizes, -len(sizes)):
            aligned = [given[axis] for given in (stated, *inputs) if len(given) >= -axis]
            shape.append(next((each for each in aligned + others if plain(each) == size), size))
        return shape


class _Range:
    """A range that is only looped over keeps its symbols."""

    def __init__(self, turns: Iterator[Any], start: Any, stop: Any) -> None:
        self.turns, self.start, self.stop = turns, start, stop

    def __iter__(self) -> Iterator[Any]:
        return self.turns

    def __contains__(self, item: Any) -> bool:
        return bool(item >= self.start and item < self.stop)

    def __getitem__(self, index: Any) -> Any:
        return range(pinned(self.start), pinned(self.stop))[index]


def at_index(expression: Expression, index: int) -> Expression:
    return rewrite(expression, lambda part: index if isinstance(part, str) and part == LAYER else part)
