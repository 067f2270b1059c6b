"""The ops of one call of a module, on numbered tensors, and the moments at which Python lets go of those."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from .building import Conditions
from .expressions import Expression
from .symbols import listening

_serials = itertools.count()


@dataclasses.dataclass
class Step:
    name: str
    results: list[int | None]
    inputs: list[int | None]
    arguments: list[Expression]


def fresh(tensor: Any) -> Any:
    """A tensor that nothing else refers to, so that it dies just when the model's code drops it."""
    with torch._C.DisableTorchFunction():
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def named_tensors(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """All within tuples, lists and dicts, by dotted names."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping | tuple | list) and not hasattr(value, "expression"):
        with listening(lambda _condition, outcome: outcome):  # a key that is a symbol is hashed
            items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
        for key, item in items:
            label = str(getattr(key, "value", key))
            yield from named_tensors(f"{name}.{label}" if name else label, item)


class Frame:
    def __init__(self, module: nn.Module, layer: int | None) -> None:
        self.module, self.layer = module, layer
        self.serial = next(_serials)
        self.steps: list[Step] = []
        self.registers: dict[int, list[int]] = {}  # by the tensor's `id`
        self.count = 0
        self.conditions: Conditions = {}
        self.checks: dict[Expression, int] = {}  # of those that read tensors, how many steps came before
        self.takes: list[str] = []
        self.gives: dict[str, int] = {}
        self.offered: dict[int, list[str]] = {}  # a loop's variables, which are taken when first read
        self.taken: dict[int, list[str]] = {}
        self.taker: Step | None = None  # the loop that offers them, in the frame around it

    def add(self, tensor: Any) -> int:
        self.registers.setdefault(id(tensor), []).append(self.count)
        self.count += 1
        return self.count - 1

    def find(self, tensor: Any) -> int | None:
        if id(tensor) in self.registers:
            return self.registers[id(tensor)][-1]
        if id(tensor) not in self.offered:
            return None
        names, register = self.offered.pop(id(tensor)), self.add(tensor)
        if self.taker is None:
            self.taken[register] = names
        else:
            self.taker.results.append(register)
            self.taker.arguments.append(("text", min(names, key=lambda name: (len(name), name))))
        return register

    def drop(self, identity: int) -> None:
        self.offered.pop(identity, None)
        if registers := self.registers.pop(identity, None):
            # Cases must be alike up to a check.
            if not self.steps or self.steps[-1].name != "drop" or len(self.steps) in self.checks.values():
                self.steps.append(Step("drop", [], [], []))
            self.steps[-1].inputs += registers

    def offer(self, variables: Iterable[tuple[str, Any]]) -> None:
        for name, tensor in variables:
            if id(tensor) not in self.registers:
                self.offered.setdefault(id(tensor), []).append(name)
