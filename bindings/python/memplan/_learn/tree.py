"""A built model's modules, each known by a pattern: its path, with `*` for its place in a list that a loop made."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import nn

from . import dtypes
from .building import Building, Conditions, at_index
from .expressions import LAYER, names_in
from .symbols import NotLearnable, expression_of


def kind_of(module: nn.Module) -> str:
    name = type(module).__name__
    if isinstance(module, nn.Linear) or name == "Conv1D":
        return "linear"
    if isinstance(module, nn.Embedding):
        return "embedding"
    if hasattr(module, "has_gate") and hasattr(module, "is_transposed"):
        return "experts"
    return "norm" if "Norm" in name and not any(module.children()) else "other"


def is_plain(module: nn.Module) -> bool:
    """Whether memplan's own layer does all that it does."""
    return type(module).forward in (nn.Linear.forward, nn.Embedding.forward) or type(module).__name__ == "Conv1D"


def _is_function(module: nn.Module) -> bool:
    """One that holds nothing is traced as a part of its caller."""
    is_torchs = type(module).__module__.startswith("torch.nn") and not isinstance(module, nn.ModuleList | nn.ModuleDict)
    return hasattr(module, "is_an_op") or (
        is_torchs and not module._modules and not module._parameters and not module._buffers
    )


def children_of(module: nn.Module) -> dict[str, nn.Module]:
    return {name: child for name, child in module._modules.items() if child is not None and not _is_function(child)}


class Tree:
    def __init__(self, model: Any, building: Building) -> None:
        self.model, self.building = model, building
        self.pattern: dict[nn.Module, str] = {}
        self.path: dict[nn.Module, str] = {}
        self.layer_of: dict[nn.Module, int | None] = {}
        self.counts: dict[nn.Module, Any] = {}
        self.weights: dict[int, list[tuple[nn.Module, str]]] = {}
        self._add(model, "", "", None)
        language_model = self.path.get(model.get_decoder(), "")
        lists = [modules for modules in self.counts if self.path[modules].startswith(language_model)] or self.counts
        if not lists:
            raise NotLearnable("no list of layers")
        self.layers: Any = max(lists, key=lambda modules: sum(weight.numel() for weight in modules.parameters()))
        self.layer_count = self.counts[self.layers]

    def _add(self, module: nn.Module, path: str, pattern: str, layer: int | None) -> None:
        if module in self.path:
            raise NotLearnable(f"a module that stands in two places, {self.path[module]} and {path}")
        self.path[module], self.pattern[module], self.layer_of[module] = path, pattern, layer
        for name, tensor in {**module._parameters, **self.buffers_of(module)}.items():
            self.weights.setdefault(id(tensor), []).append((module, name))
        if loop := self.building.repeated(module):
            self.counts[module] = loop.count
        for name, child in children_of(module).items():
            label, index = ("*", int(name)) if loop else (name, layer)
            self._add(child, f"{path}.{name}".lstrip("."), f"{pattern}.{label}".lstrip("."), index)

    @staticmethod
    def buffers_of(module: nn.Module) -> dict[str, Any]:
        held = {**module._buffers, **vars(module)}
        return {name: tensor for name, tensor in held.items() if isinstance(tensor, torch.Tensor)}

    def path_from(self, above: nn.Module, module: nn.Module) -> str:
        """From a turn over the layers, `*` is that turn's layer."""
        start, path = self.path[above], self.path[module]
        if start and not f"{path}.".startswith(f"{start}."):
            raise NotLearnable(f"a call from {start} to {path}, which is not within it")
        path = path[len(start) :].lstrip(".")
        return re.sub(r"^\d+", "*", path) if above is self.layers else path

    def path_of_weight(self, tensor: Any, reader: nn.Module) -> str | None:
        owners = self.weights.get(id(tensor))
        if not owners:
            return None
        module, name = next((owner for owner in owners if self.path[owner[0]].startswith(self.path[reader])), owners[0])
        return f"{self.path_from(reader, module)}.{name}".lstrip(".")

    def conditions_of(self, module: nn.Module) -> Conditions:
        """Less those that a module met in looking over layers which it had already made."""
        own = {
            self.settled(module, each): outcome for each, outcome in self.building.conditions.get(module, {}).items()
        }
        return {
            each: outcome
            for each, outcome in own.items()
            if self.layer_of[module] is not None or LAYER not in names_in(each)
        }

    def settled(self, module: nn.Module, expression: Any) -> Any:
        """A module that a loop made, and that is in no list of its making, has its turn as a constant."""
        turn = self.building.turns.get(module)
        return at_index(expression, turn[1]) if turn and self.layer_of[module] is None else expression

    def describe(self, module: Any) -> dict[str, Any]:
        def shape(tensor: Any) -> list[Any]:
            sizes = [self.settled(module, expression_of(size)) for size in self.building.shape_of(tensor)]
            return sizes[::-1] if type(module).__name__ == "Conv1D" else sizes

        parameters = {name: weight for name, weight in module._parameters.items() if weight is not None}
        described = {
            "class": type(module).__name__,
            "kind": kind_of(module) if kind_of(module) != "other" else None,
            "parameters": {name: shape(weight) for name, weight in parameters.items()},
            "in_fp32": [name for name, weight in parameters.items() if weight.dtype == torch.float32],
            "buffers": {
                name: [dtypes.expression_of(tensor.dtype), *shape(tensor)]
                for name, tensor in self.buffers_of(module).items()
                if not name.endswith("original_inv_freq") and not tensor.is_complex()
            },
            "transposed": getattr(module, "is_transposed", False) and kind_of(module) == "experts",
            "count": expression_of(self.counts[module]) if module in self.counts else None,
            "children": [] if module in self.counts else list(children_of(module)),
        }
        return {key: value for key, value in described.items() if value}
