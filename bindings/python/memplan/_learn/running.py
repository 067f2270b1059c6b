"""Traces a forward pass on the meta device: a frame for each call of a module, and for each turn over the layers."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch import nn

from . import dtypes, nodes, operations
from .configs import is_model_code
from .expressions import LAYER, Expression, parts, reads_tensors
from .frames import Frame, named_tensors
from .recording import Recorder
from .symbols import Items, NotLearnable, expression_of, listening, pinned, plain, symbol
from .tree import Tree, is_plain, kind_of

Lie = tuple[str, Expression]  # a module, and a condition on dtypes that is to come out the other way there


class Running(Recorder, torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    def __init__(self, tree: Tree, batch: tuple[int, int], padded: bool, lie: Lie | None) -> None:
        super().__init__(tree, batch, padded)
        self.lie = lie
        self.stored: set[tuple[str, int]] = set()  # what a module has put into a dict that it was given
        self.is_known: Callable[[int], bool] = lambda _layer: False

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        call, item = nn.Module._call_impl, nn.ModuleList.__getitem__

        def whole_or_item(modules: Any, index: Any) -> Any:
            if modules is not self.tree.layers:
                return item(modules, pinned(index))
            is_all = isinstance(index, slice) and len(range(len(modules))[plain(index)]) == len(modules)
            return modules if is_all else item(modules, plain(index))

        def items(modules: Any) -> Iterator[Any]:
            turns = self.enumerate(modules, sys._getframe(1))
            return (layer for _, layer in turns) if turns else iter(modules._modules.values())

        with (
            mock.patch.object(nn.Module, "_call_impl", lambda module, *a, **k: self.call(module, call, a, k)),
            mock.patch.object(nn.ModuleList, "__getitem__", whole_or_item),
            mock.patch.object(nn.ModuleList, "__iter__", items),
            dtypes.accepted(self.dispatch),
            listening(self._note),
            self,
        ):
            yield

    def _note(self, condition: Expression, outcome: bool) -> bool:
        if not self.stack or self.busy:
            return outcome
        frame, condition = self.stack[-1], self.local(condition)
        if reads_tensors(condition):
            outcome ^= self.lie == (self.tree.pattern[frame.module], condition)
            frame.checks.setdefault(condition, len(frame.steps))
        frame.conditions[condition] = outcome
        return outcome

    def __torch_function__(self, function: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if name in ("dtype", "shape") and not is_model_code(caller) and not caller.startswith(__package__):
            return function(*arguments)
        with self:
            return self.dispatch(name, function, arguments, options or {})

    def dispatch(self, name: str, function: Any, arguments: Any, options: Any) -> Any:
        def run() -> Any:
            with self.unseen():
                return function(*plain(arguments), **{key: plain(value) for key, value in options.items()})

        if self.busy or not self.stack:
            return run()
        if name in ("linear", "embedding") and arguments[1:] and self._is_own_weight(arguments[1]):
            return nodes.own_layer(self, self.stack[-1].module, arguments[0])
        return operations.trace(self, name, run, arguments, options)

    def _is_own_weight(self, tensor: Any) -> bool:
        module = self.stack[-1].module
        return isinstance(module, nn.Linear | nn.Embedding) and tensor is module.weight

    def call(self, module: nn.Module, call: Any, arguments: Any, options: Any) -> Any:
        caller = self.stack[-1] if self.stack else None
        if self.busy or module not in self.tree.pattern:
            return call(module, *arguments, **options)
        given = {**{str(index): value for index, value in enumerate(arguments)}, **options}
        tables = {name: value for name, value in given.items() if isinstance(value, Mapping)}
        tensors = dict(named_tensors("", {name: value for name, value in given.items() if name not in tables}))
        names = sorted(tensors, key=lambda name: (name not in ("0", "hidden_states", "input_ids"), name))
        # Anything else that a module is given may steer it too.
        others = [f"{name}={expression_of(value)}" for name, value in sorted(given.items()) if self._steers(value)]
        self.shared.update(tables)
        self._share(tables, by_callee=False)
        registers = [self.register(tensors[name]) for name in names] if caller else []
        if caller:
            self.emit("drop", [])  # for the mode of gradients

        def run() -> Any:
            if kind_of(module) == "experts":
                return nodes.experts(self, module, *arguments)
            if is_plain(module):
                return nodes.own_layer(self, module, *arguments, *options.values())
            result = call(module, *arguments, **options)
            self._share(tables, by_callee=True)
            return result

        result, callee = self.in_frame(module, {name: tensors[name] for name in names}, others, run)
        if caller:
            results = dict(named_tensors("", result if isinstance(result, Mapping | tuple | list) else (result,)))
            path = self.tree.path_from(caller.module, module)
            step = self.emit("call", [], [path, " ".join(callee.takes), *results], results.values())
            step.inputs = registers
        return result

    @staticmethod
    def _steers(value: Any) -> bool:
        return isinstance(value, str | int | float) and not reads_tensors(expression_of(value))

    def _share(self, tables: dict[str, Any], by_callee: bool) -> None:
        for name, tensor in named_tensors("", tables):
            if (name, id(tensor)) not in self.stored and self.stack[-1].find(tensor) is not None:
                was_given = any(
                    step.name == "shared" and step.arguments == [("text", name)] for step in self.stack[-1].steps
                )
                if not was_given:
                    self.emit("share", [tensor], [name])
                    if by_callee:
                        self.stored.add((name, id(tensor)))

    def range(self, start: Any, stop: Any) -> Iterable[Any]:
        if self._loops_over_layers() and plain(start) == 0 and stop.expression == expression_of(self.tree.layer_count):
            return self._turns(sys._getframe(2))
        if reads_tensors(stop.expression) and plain(stop) >= min(self.batch[1] // 128, 2) and self._grows(stop):
            raise NotLearnable("a loop over tokens")
        return range(pinned(start), pinned(stop))

    def _grows(self, number: Any) -> bool:
        sizes = [self.seen[part] for part in parts(number.expression) if part in self.seen and part[0] == "size"]
        return any(size >= self.batch[1] for size in sizes)

    def enumerate(self, items: Any, code: Any = None) -> Iterator[tuple[Any, Any]] | None:
        code = code or sys._getframe(2)
        if self.busy or not self.stack or not is_model_code(code.f_globals.get("__name__", "")):
            return None
        if items is self.tree.layers:
            return ((turn, items[turn]) for turn in self._turns(code))
        if isinstance(items, Items) and items.by_layer and self._loops_over_layers():
            return ((turn, items[turn]) for turn in self._turns(code))
        if isinstance(items, nn.ModuleList) and (count := self.tree.counts.get(items)) is not None:
            pinned(count)
        return None

    def _loops_over_layers(self) -> bool:
        return bool(self.stack) and any(child is self.tree.layers for child in self.stack[-1].module.children())

    def _turns(self, code: Any) -> Iterator[Any]:
        """Each turn is a frame that reads and sets the local variables of `code`, by their names."""
        outer, layers = self.stack[-1], self.tree.layers
        given = {id(tensor) for _, tensor in named_tensors("", self.shared)}
        bound = {name: each for name, each in _variables(code) if id(each) in outer.registers or id(each) in given}
        self.emit("bind", bound.values(), bound)
        bound.clear()
        for index in range(len(layers)):
            if index > 1 and self.is_known(index):
                continue
            frame = Frame(layers, index)
            frame.offer(_variables(code))
            before = {name: weakref.ref(tensor) for name, tensor in _variables(code)}
            self.stack.append(frame)
            yield symbol(index, LAYER)
            for name, tensor in _variables(code):
                if (name not in before or before[name]() is not tensor) and not any(
                    i == id(tensor) for _, i in self.stored
                ):
                    frame.gives[name] = self.register(tensor) or 0
            tensor = None
            self.finished.append(self.stack.pop())
        outer.taker = self.emit("layers", [], [self.tree.path_from(outer.module, layers)])
        outer.offer(_variables(code))


def _variables(code: Any) -> list[tuple[str, Any]]:
    variables = code.f_locals
    found = sorted(named_tensors("", dict(variables)), key=lambda pair: pair[0])
    if isinstance(variables, dict):  # before Python 3.13 it is a copy that the frame keeps, with all that it names
        variables.clear()
    return found
