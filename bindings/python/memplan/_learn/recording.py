"""Writes ops into the frame of the call that is running, and numbers their tensors."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from . import dtypes
from .expressions import OF_TENSORS, ROWS, TOKENS, Expression, rewrite
from .frames import Frame, Step, named_tensors
from .symbols import NotLearnable, expression_of, symbol
from .tree import Tree


class Recorder:
    def __init__(self, tree: Tree, batch: tuple[int, int], padded: bool) -> None:
        self.tree, self.batch, self.padded = tree, batch, padded
        self.stack: list[Frame] = []
        self.finished: list[Frame] = []
        self.seen: dict[Expression, Any] = {}  # each size and dtype that was read
        self.watched: dict[int, Any] = {}
        self.shared: dict[str, Any] = {}  # dicts that modules were given
        self.masks: dict[int, Step] = {}  # the step that made each
        self.in_eager_attention = False
        self.busy = False
        self.grad_enabled = True

    def local(self, expression: Expression) -> Expression:
        """In terms of this frame's tensors. Another frame's size can only be told by its value."""

        def change(part: Expression) -> Expression:
            if not isinstance(part, tuple) or part[0] not in OF_TENSORS:
                return part
            if part[1] == self.stack[-1].serial:
                return (part[0], *part[2:])
            value = self.seen[part]
            if part[0] == "dtype":
                return dtypes.expression_of(value)
            return dict(zip(self.batch, (ROWS, TOKENS), strict=True)).get(value, value)

        return rewrite(expression, change)

    def register(self, tensor: Any, is_read: bool = False) -> int | None:
        if tensor is None:
            return None
        if is_read and id(tensor) in self.masks and not self.in_eager_attention:
            self.masks[id(tensor)].arguments[1] = True  # so it is made even where a kernel would need none
        frame = self.stack[-1]
        if (found := frame.find(tensor)) is not None:
            return found
        if path := self.tree.path_of_weight(tensor, frame.module):
            return self.emit("weight", [], [path], [tensor]).results[0]
        for name, other in named_tensors("", self.shared):
            if other is tensor:
                return self.emit("shared", [], [name], [tensor]).results[0]
        raise NotLearnable("a tensor that is kept between calls, or belongs to another module")

    def own(self, tensor: Any, frame: Frame) -> int:
        identity = id(tensor)

        def drop(_reference: Any) -> None:
            self.watched.pop(identity)
            self.masks.pop(identity, None)
            for each in self.stack:
                each.drop(identity)

        self.watched.setdefault(identity, weakref.ref(tensor, drop))
        return frame.add(tensor)

    def emit(
        self, name: str, inputs: Iterable[Any], arguments: Iterable[Any] = (), results: Iterable[Any] = ()
    ) -> Step:
        frame = self.stack[-1]
        if torch.is_grad_enabled() != self.grad_enabled:
            self.grad_enabled = not self.grad_enabled
            frame.steps.append(Step("grad_mode", [], [], [self.grad_enabled]))
        registers = [self.register(tensor, name not in ("bind", "share", "attention")) for tensor in inputs]
        stated = [
            dtypes.expression_of(each) if isinstance(each, torch.dtype) else expression_of(each) for each in arguments
        ]
        step = Step(name, [], registers, [self.local(each) for each in stated])
        step.results = [None if tensor is None else self.own(tensor, frame) for tensor in results]
        frame.steps.append(step)
        return step

    def overwrite(self, name: str, inputs: list[Any], arguments: list[Any]) -> None:
        """An op in place gives its first input a new history, and so a new number."""
        self.emit(name, inputs, arguments, inputs[:1])
        registers = self.stack[-1].registers[id(inputs[0])]
        self.stack[-1].steps.append(Step("drop", [], [*registers[:-1]], []))
        del registers[:-1]

    @contextlib.contextmanager
    def unseen(self) -> Iterator[None]:
        was_busy, self.busy = self.busy, True
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            self.busy = was_busy

    def size(self, tensor: Any, axis: int) -> Any:
        with self.unseen():
            value = tensor.shape[axis]
            read = ("size", self.stack[-1].serial, self.register(tensor, True), axis % tensor.dim())
        self.seen[read] = value
        return symbol(value, read)

    def dtype(self, tensor: Any) -> Any:
        with self.unseen():
            read = ("dtype", self.stack[-1].serial, self.register(tensor, True))
            self.seen[read] = tensor.dtype
        return dtypes.Dtype(self.seen[read], read)

    def in_frame(self, module: nn.Module, inputs: Any, others: list[str], run: Callable[[], Any]) -> tuple[Any, Frame]:
        frame = Frame(module, self.tree.layer_of[module])
        frame.takes = [*inputs, *others]
        for tensor in inputs.values():
            self.own(tensor, frame)
        self.stack.append(frame)
        mode, self.grad_enabled = self.grad_enabled, torch.is_grad_enabled()
        result = run()
        for name, tensor in named_tensors("", result if isinstance(result, Mapping | tuple | list) else (result,)):
            frame.gives[name] = self.register(tensor) or 0
        self.grad_enabled = mode
        self.finished.append(self.stack.pop())
        return result, frame
