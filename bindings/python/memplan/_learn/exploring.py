"""Traces a model under other configs and batches, until each branch of its code has been taken both ways."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator
from typing import Any

from . import configs
from .expressions import (
    ATTENTION,
    LAYER,
    PADDED,
    ROWS,
    TOKENS,
    Expression,
    Lookup,
    attempt,
    names_in,
    parts,
    reads_tensors,
)
from .merging import Conflict, Merged
from .symbols import NotLearnable, expression_of
from .tracing import LIE, Changes, Trace

MOST_TRACES = 90
# Between them these pass any window, are whole chunks, and are shorter than one.
_BATCHES = ({ROWS: 1}, {TOKENS: 3 * 8192}, {TOKENS: 3 * 8192 + 13}, {TOKENS: 13})
_STAND_INS: dict[str, list[Any]] = {
    "bool": [True],
    "float": [0.5],
    "int": [64, 2],
    "list": [[0], [1]],
    "str": ["other"],
}
_SCALES_A_SIZE = re.compile("factor|ratio|mult")
_NOT_FOR_TRAINING = ("output_attentions", "output_hidden_states")
_ATTENTIONS = ("eager", "sdpa", "flash_attention_2", "flash_attention_3")


def _layer_lists(config: Any) -> set[str]:
    """The fields that have an item for each layer."""
    text = config.get_text_config()
    layers = configs.field(text, "num_hidden_layers")
    lists = {key: value for key in dir(text) if isinstance(value := configs.field(text, key), list)}
    return {
        configs.text_field(config, key)
        for key, value in lists.items()
        if len(value) == layers and value != list(range(layers))
    }


def _with(lookup: Lookup, name: str, value: Any) -> Lookup:
    return lambda each: value if each == name else lookup(each)


class Exploration:
    def __init__(self, model_class: Any, config: Any) -> None:
        self.model_class, self.config = model_class, config
        self.layer_lists = _layer_lists(config)
        self.first = Trace(model_class, config, {}, self.layer_lists)
        self.merged = Merged()
        self.merged.add(self.first)
        self.fixed: set[str] = set()  # the fields of which no other value is understood
        self.tried: list[Changes] = []
        self.matters: dict[str, list[Changes]] = collections.defaultdict(list)
        self.short: Changes = {}

    def run(self) -> None:
        self._shorten()
        for batch in _BATCHES:
            self._try(batch)
        self._take_other_branches()
        self._try_other_sizes()
        self._combine()

    def _try(self, changes: Changes) -> Trace | None:
        if changes in self.tried or len(self.tried) >= MOST_TRACES:
            return None
        self.tried.append(changes)
        try:
            trace = Trace(self.model_class, self.config, self.short | changes, self.layer_lists)
        except Exception:  # the real model would fail on this config too, or it is refused
            return None
        trace.changes = changes
        try:
            for pattern in self.merged.add(trace):
                self.matters[pattern].append(changes)
        except Conflict as conflict:
            if changes in _BATCHES:
                raise NotLearnable(
                    f"it has sizes in {conflict.args[0][0]} that follow the batch in an unseen way"
                ) from conflict
            if len(changes) == 1:
                self.fixed.update(name for name in changes if name[0] != "$")
        return trace

    def _shorten(self) -> None:
        """The other traces are quicker with only so many layers as show every kind."""
        count = expression_of(self.first.tree.layer_count)
        layers = max(frame.layer or 0 for frame in self.first.frames if frame.module is self.first.tree.layers) + 2
        lists = {name: self.first.field(name)[:layers] for name in sorted(self.layer_lists & self.first.names)}
        if layers < len(self.first.tree.layers):
            for short in (lists | {count: layers} if isinstance(count, str) else lists, lists):
                if short and self._try(short):
                    self.short = short
                    self.matters.clear()
                    return

    def _take_other_branches(self) -> None:
        done = set()
        while pending := [(each, own) for each, own in self.merged.conditions() if (own.place, each) not in done]:
            for condition, observation in pending:
                seen = {each.conditions.get(condition) for each in self.merged.places[observation.place].observations}
                if (observation.place, condition) in done:
                    continue
                done.add((observation.place, condition))
                if seen >= {True, False} or condition[0] == "is":
                    continue
                for change in self._flips(condition, observation):
                    if self._try(observation.trace.changes | change):
                        break

    def _flips(self, condition: Expression, observation: Any) -> Iterator[Changes]:
        if reads_tensors(condition) and not any(
            isinstance(part, tuple) and part[0] == "size" for part in parts(condition)
        ):
            yield {LIE: (observation.place[0], condition)}
        lookup = observation.trace.lookup(observation.layer)
        for name in sorted(names_in(condition) - {LAYER, ROWS, TOKENS}):
            for value in () if name.endswith(_NOT_FOR_TRAINING) else self._other_values(name, condition, lookup):
                outcome = attempt(condition, _with(lookup, name, value))
                if not isinstance(outcome, Exception) and bool(outcome) != observation.conditions[condition]:
                    yield {name: value}

    def _other_values(self, name: str, condition: Expression, lookup: Any) -> list[Any]:
        value = lookup(name)
        compared = [each for part in parts(condition) if isinstance(each := attempt(part, lookup), int | float | str)]
        if name in (PADDED, ATTENTION):
            return [True] if name == PADDED else list(_ATTENTIONS)
        if value is None:
            return self._stand_ins(name)
        if isinstance(value, bool):
            return [not value, None]
        if isinstance(value, list):
            return self._other_lists(name, compared)
        if isinstance(value, str):
            return [*(each for each in compared if isinstance(each, str)), None]
        numbers = [type(value)(each) for each in compared if not isinstance(each, str)]
        return [
            value * 2,
            type(value)(value / 2),
            *numbers,
            *([0.1, 0.0] if isinstance(value, float) else [0, 1, 2]),
            None,
        ]

    def _stand_ins(self, name: str) -> list[Any]:
        path, _, key = name.rpartition(".")
        holder = configs.field(self.config, path) if path else self.config
        declared = getattr(holder, "__dataclass_fields__", {}).get(key)
        return [
            value
            for kind, values in _STAND_INS.items()
            if not declared or kind in str(declared.type)
            for value in values
        ]

    def _other_lists(self, name: str, compared: list[Any]) -> list[Any]:
        value = self.short.get(name, self.first.field(name)) or []
        if name not in self.layer_lists:
            return [[], [0], [1], None]
        kinds = list(dict.fromkeys([*value, *(each for each in compared if type(each) is type(value[0]))]))
        if "full_attention" in kinds and "sliding_window" in self.first.names | set(vars(self.config)):
            kinds.append("sliding_attention")
        mixed = [
            [(kind if index % 2 else item) for index, item in enumerate(value)] for kind in kinds if kind not in value
        ]
        own = list(dict.fromkeys(value))
        pairs = itertools.permutations(own, 2) if len(own) > 2 else ()
        mixed += list({kind: [other if item == kind else item for item in value] for kind, other in pairs}.values())
        return [*mixed, *([kind] * len(value) for kind in dict.fromkeys(kinds)), None]

    def _try_other_sizes(self) -> None:
        values = {name: self.first.field(name) for name in sorted(self.first.names - set(self.short))}
        sizes = [name for name, value in values.items() if type(value) is int and value > 1 and "layers" not in name]
        held = {
            name for condition, _ in self.merged.conditions() if condition[0] == "is" for name in names_in(condition)
        }
        self._resize([name for name in sizes if name not in held])
        self._resize([name for name, value in values.items() if type(value) is float and _SCALES_A_SIZE.search(name)])
        for name in sorted(self.first.names & self.layer_lists):
            if isinstance(self.first.field(name)[0], str):
                for value in self._other_lists(name, [])[:-1]:
                    self._try({name: value})

    def _resize(self, names: list[str]) -> None:
        """All at once, and in halves if that fails. Heads grow less, so that their share of a width changes too."""
        values = {name: self.first.field(name) for name in names}
        factors = {
            name: 0.5 if type(value) is float else 2 if "head" in name or len(names) == 1 else 4
            for name, value in values.items()
        }
        trace = self._try({name: value * factors[name] for name, value in values.items()}) if names else None
        if trace not in self.merged.traces and len(names) > 1:
            self._resize(names[: len(names) // 2])
            self._resize(names[len(names) // 2 :])

    def _combine(self) -> None:
        """Changes that each alter one module are tried together."""
        groups = [
            group
            for changes in self.matters.values()
            for size in range(2, 6)
            for group in itertools.combinations(
                [pair for each in changes if len(each) == 1 for pair in each.items()][:10], size
            )
            if len(dict(group)) == size
        ]
        # Any config meets every batch, so those nearest to the first config come first.
        for group in sorted(groups, key=lambda group: sum(name[0] != "$" for name, _ in group)):
            self._try(dict(group))
        self._take_other_branches()
