"""One trace: a model is built from one config, and run on one batch."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import configs, dtypes, nodes
from .building import Building, Conditions
from .expressions import ATTENTION, LAYER, PADDED, ROWS, TOKENS, Lookup, reads_tensors, truth
from .frames import Frame
from .programs import program_of
from .running import Lie, Running
from .symbols import NotLearnable
from .tree import Tree, is_plain, kind_of

LIE = "$lie"
# Rows and tokens are primes that no model has as a size of its own.
BATCH = {ROWS: 19, TOKENS: 331, PADDED: False}
Changes = dict[str, Any]  # of fields, of the batch, and of the kind of attention


@dataclasses.dataclass
class Observation:
    """What one module is, or one of its calls does, and on which conditions."""

    place: tuple[str, str | None]  # a pattern, and for a call what it is given
    content: str  # as JSON
    conditions: Conditions
    layer: int | None
    trace: Trace
    checks: dict[Any, int] = dataclasses.field(default_factory=dict)

    def outcome(self, condition: Any) -> bool | None:
        if reads_tensors(condition):
            return self.conditions.get(condition)
        return self.trace.outcome(condition, self.layer)


@contextlib.contextmanager
def _default_dtype() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtypes.TRACED)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def build(model_class: Any, config: Any) -> Any:
    with _default_dtype(), torch.device("meta"):
        return model_class(config)


class Trace:
    def __init__(self, model_class: Any, config: Any, changes: Changes, layer_lists: set[str]) -> None:
        self.changes = changes
        self.config = configs.with_fields(config, {key: value for key, value in changes.items() if key[0] != "$"})
        if self.config is None:
            raise NotLearnable("a field that cannot be set")
        self.batch: Changes = BATCH | {ATTENTION: "sdpa" if model_class._supports_sdpa else "eager"} | changes
        for _, own in configs.sub_configs(self.config):
            is_text = own is self.config or own is self.config.get_text_config()
            own._attn_implementation_internal = self.batch[ATTENTION] if is_text else "eager"
        self.field = functools.cache(functools.partial(configs.field, self.config))
        self.outcomes: dict[Any, bool | None] = {}
        watch = configs.Watch(self.config, layer_lists)
        with watch.on():
            tree = self._build(model_class, watch.config)
            frames = self._run(tree, changes.get(LIE))
        self.names = watch.names
        self.tree, self.frames = tree, frames
        self.observations = list({self._identity(each): each for each in self._observe(tree, frames)}.values())

    @staticmethod
    def _identity(observation: Observation) -> Any:
        return observation.place, observation.content, observation.layer == 0, frozenset(observation.conditions.items())

    def lookup(self, layer: int | None) -> Lookup:
        return lambda name: layer if name == LAYER else self.batch.get(name) if name[0] == "$" else self.field(name)

    def outcome(self, condition: Any, layer: int | None) -> bool | None:
        if (condition, layer) not in self.outcomes:
            self.outcomes[condition, layer] = truth(condition, self.lookup(layer))
        return self.outcomes[condition, layer]

    def _build(self, model_class: Any, config: Any) -> Tree:
        building = Building()
        with _default_dtype(), nodes.in_models_code(building), building.on():
            model = model_class(config)
        building.close(model)
        return Tree(model.train().requires_grad_(False), building)

    def _run(self, tree: Tree, lie: Lie | None) -> list[Frame]:
        shape = self.batch[ROWS], self.batch[TOKENS]
        running = Running(tree, shape, self.batch[PADDED], lie)
        running.is_known = lambda layer: self._repeats(tree, running.finished, layer)
        inputs = {
            name: torch.empty(shape, dtype=torch.int64, device="meta")
            for name in ("input_ids", "attention_mask", "labels")
        }
        with torch.enable_grad(), torch.device("meta"), running.on(), nodes.in_models_code(running, running):
            tree.model(**inputs, use_cache=False)
        return running.finished

    def _repeats(self, tree: Tree, frames: list[Frame], layer: int) -> bool:
        """Whether a layer would do just what an earlier one did. The first is often given less."""
        for earlier in {frame.layer for frame in frames if frame.module is tree.layers and frame.layer}:
            conditions = [frame.conditions for frame in frames if frame.layer == earlier]
            conditions += [tree.conditions_of(module) for module in tree.layers[earlier].modules()]
            if all(
                reads_tensors(condition) or self.outcome(condition, layer) == outcome
                for each in conditions
                for condition, outcome in each.items()
            ):
                return True
        return False

    def _observe(self, tree: Tree, frames: list[Frame]) -> Iterator[Observation]:
        ran = {frame.layer for frame in frames if frame.module is tree.layers}
        for module, pattern in tree.pattern.items():
            layer = tree.layer_of[module]
            if layer is None or layer in ran or not pattern.startswith(tree.pattern[tree.layers]):
                yield Observation(
                    (pattern, None), json.dumps(tree.describe(module)), tree.conditions_of(module), layer, self
                )
        for frame in frames:
            module = frame.module
            if is_plain(module) or (kind_of(module) == "experts" and frame.takes != ["gate"]):
                continue
            conditions = tree.conditions_of(module) | frame.conditions
            program, checks = program_of(frame, tree)
            given = " ".join(sorted(program["reads"]) if module is tree.layers else frame.takes)
            yield Observation((tree.pattern[module], given), json.dumps(program), conditions, frame.layer, self, checks)


def where_it_failed(error: BaseException) -> str:
    """The innermost line of the model's own code."""
    lines = [line for line in traceback.extract_tb(error.__traceback__) if "modeling_" in Path(line.filename).name]
    return f" ({Path(lines[-1].filename).name}:{lines[-1].lineno}, in {lines[-1].name})" if lines else ""
