"""Learns how a config class gets each field from a config.json: its defaults, its old keys, and what it derives.

The class is run on drawn configs. Each field is then a short list of rules that gives what the class gave on every
draw. Where there is none, the config must state the field.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import inspect
import itertools
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from . import configs
from .expressions import LAYER, Expression, attempt, constant, joined, names_in, negated, rewrite, truth
from .python_builtins import replacements
from .symbols import Symbol, expression_of, listening, plain, symbol

DRAWS, MOST_RULES, LEAST_SUPPORT = 160, 7, 6
UNKNOWN = ("unknown",)
_NOT_DRAWN = ("model_type", "dtype", "rope_type", "rope_theta", "rope_scaling", "rope_parameters")
_ABSENT = object()
_OLD_KEY = re.compile(r"""kwargs(?:\.pop\(|\.get\(|\[)\s*["'](\w+)|["'](\w+)["'] in kwargs|getattr\(self, ["'](\w+)""")
_COUNTS_LAYERS = re.compile("layer|pattern|interval|period|step|every|first")
_OLD_KINDS = getattr(sys.modules["transformers.configuration_utils"], "_LEGACY_LAYER_TYPE_REMAP", {})


@dataclasses.dataclass(eq=False)
class Draw:
    given: dict[str, Any]
    config: Any


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *path, key = name.split(".")
        holder = functools.reduce(lambda outer, step: outer.setdefault(step, {}), path, nested)
        holder[key] = copy.deepcopy(value)
    return nested


def _flat(prefix: str, table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and key != configs.BY_LAYER:
            yield from _flat(f"{prefix}{key}.", value) if "label" not in key and key != "quantization_config" else ()
        else:
            yield prefix + key, list(value) if isinstance(value, tuple) else value


def _can_be_set(config: Any, key: str) -> bool:
    member = getattr(type(config), key, None)
    return not isinstance(member, property) or member.fset is not None or key.endswith("pattern")


def _is_kept(draw: Draw, name: str) -> bool:
    """Whether the class left a stated list as it was. A config that it has saved is always so."""
    stated = draw.given.get(name)
    return not isinstance(stated, list) or stated == configs.field(draw.config, name)


def _table_of(name: str, inner_configs: set[str]) -> str:
    """The outermost dict that a key lies in; empty if there is none."""
    holders = itertools.accumulate(name.split(".")[:-1], lambda outer, key: f"{outer}.{key}")
    return next((holder for holder in holders if holder not in inner_configs), "")


def _single_value(config: Any, name: str) -> Any:
    """Unknown if the layers have come to differ in it."""
    path, _, key = name.rpartition(".")
    differing = configs.field(config, f"{path}.per_layer_attributes".lstrip("."))
    return UNKNOWN if key in (differing or ()) else configs.field(config, name)


class _Loops:
    def range(self, start: Any, stop: Any) -> Any:
        turns = range(plain(start), plain(stop))
        return [symbol(turn, LAYER) for turn in turns] if plain(start) == 0 else turns

    def enumerate(self, _items: Any) -> None:
        return None


class FieldRules:
    def __init__(self, config: Any, stated: dict[str, Any], names: set[str], layer_lists: set[str]) -> None:
        """`stated` is what the config was made from. It shows what its old keys are like."""
        self.config, self.names, self.stated = config, names, dict(_flat("", stated))
        self.layer_lists = layer_lists | {name for name in names if configs.BY_LAYER in name}
        self.layers = (
            configs.field(config, configs.text_field(config, "num_hidden_layers")) if self.layer_lists else None
        )
        self.not_understood: list[str] = []  # old keys for which no value was found that the class takes
        self.random = random.Random(0)
        self.defaults: dict[str, Any] = {}  # what a missing key is, where that is not null
        self.saved: dict[str, Any] = {}
        self.old_keys: dict[str, Any] = {}
        self.used: set[str] = set()  # by the class's own methods
        self.traced = 0
        for prefix, own in configs.sub_configs(config):
            self._read_class(prefix, own)
        inner = {prefix[:-1] for prefix, _ in configs.sub_configs(config)}
        self.tables = sorted({_table_of(name, inner) for name in self.saved} - {""})
        self.conditions: dict[Expression, None] = {}
        self.values: dict[str, dict[Expression, None]] = {name: {} for name in names}
        self.choices = {name: values for name in {**self.saved, **self.old_keys} if (values := self._choices(name))}
        draws = (self._run(self._draw()) for _ in range(DRAWS))
        self.draws = [draw for draw in (self._run(self.saved), *draws) if draw]

    def _read_class(self, prefix: str, config: Any) -> None:
        inner = {key for key, value in vars(config).items() if isinstance(value, configs.Config)}
        saved = {key: value for key, value in config.to_dict().items() if key not in inner and key[0] != "_"}
        declared = {each.name: each.default for each in getattr(config, "__dataclass_fields__", {}).values()}
        for key, parameter in inspect.signature(type(config).__init__).parameters.items():
            declared.setdefault(key, parameter.default)
        self.saved.update(_flat(prefix, saved))
        for name, value in _flat(prefix, {key: declared[key] for key in saved if key in declared}):
            if isinstance(value, int | float | str | list) and not name.endswith("model_type"):
                self.defaults[name] = value
        with contextlib.suppress(OSError):
            source = Path(inspect.getfile(type(config))).read_text()
            self.used.update(prefix + key for key in re.findall(r"self\.(\w+)", source))
            found = ["".join(match) for match in _OLD_KEY.findall(source)]
            for key in [*found, *config.attribute_map, "partial_rotary_factor"]:
                if key not in inner and prefix + key not in self.saved and _can_be_set(config, key):
                    self.old_keys[prefix + key] = self.stated.get(prefix + key, configs.field(config, key))
        for name in sorted(self.names - {*self.saved, *self.old_keys}):
            key = name.removeprefix(prefix).partition(".")[0]
            if name.startswith(prefix) and key not in inner | {configs.BY_LAYER} and _can_be_set(config, key):
                self.old_keys[name] = None

    def _construct(self, given: dict[str, Any]) -> Any:
        try:
            return type(self.config)(**_nested({key: value for key, value in given.items() if value is not _ABSENT}))
        except Exception:  # the class rejects this draw
            return None

    def _choices(self, name: str) -> list[Any]:
        """The other values of a key that the class takes, if it or the model reads the key."""
        value = self.saved.get(name, self.old_keys.get(name))
        is_read = name in self.names | self.used | {*self.old_keys} or name.endswith(configs.BY_LAYER)
        if not is_read or name.endswith("_token_id") or name.rpartition(".")[2] in _NOT_DRAWN:
            return []
        options: list[Any] = [None] if name in self.defaults else [_ABSENT]
        if isinstance(value, bool):
            options += [not value]
        elif isinstance(value, int):
            options += [value * 2, *([0, 1, 3, 5, 6, 7, 11] if value < 100 else [])]
        elif isinstance(value, float) or "rotary_factor" in name:
            options += [(value or 1.0) / 2, 0.25]
        elif value is None or (isinstance(value, list) and name not in self.layer_lists):
            options += [[1, 3], [0, 4]] if name.endswith(("layers", "idxs", "ids", "indices")) else []
            options += [3, 4, 64] if value is None else []
            if value is None and name in self.old_keys and not self._construct(self.saved | {name: 3}):
                options += [True, False, 0.5, [0.0, 1.0]]
        elif isinstance(value, str) and name in self.old_keys:
            options += [value[::-1]]
        options += [value] if value is not None or name in self.saved else []
        options += [self.defaults[name]] if self.defaults.get(name, value) != value else []
        # An old key is often read only if the new one is missing.
        sparse = {key: each for key, each in self.saved.items() if key in self.defaults or key.endswith("model_type")}
        is_old = name in self.old_keys and name not in self.names and "." not in name and self._construct(sparse)
        if is_old and not any(self._construct(sparse | {name: option}) for option in options[1:]):
            self.not_understood.append(name)
            return []
        bases = (sparse, self.saved)
        return [option for option in options if any(self._construct(base | {name: option}) for base in bases)]

    def _draw(self) -> dict[str, Any]:
        given = dict(self.saved)
        boldness = self.random.choice((0.1, 0.4, 0.8))  # a bold draw shows more, and the class rejects more of them
        for name, values in self.choices.items():
            if name not in self.defaults and values[0] is _ABSENT and self.random.random() < 0.55:
                given[name] = _ABSENT
            elif self.random.random() < (
                0.8 if name not in self.defaults or isinstance(given[name], bool) else boldness
            ):
                given[name] = self.random.choice(values)
        for table in self.tables:
            if self.random.random() < 0.4:
                given = {name: value for name, value in given.items() if not name.startswith(f"{table}.")}
        layers = self.random.randint(12, 20)
        for name, value in given.items():
            if self._is_by_layer(name) and isinstance(value, list | str):
                kinds = list(dict.fromkeys(value))
                kinds += ["sliding_attention"] * (kinds[0] == "full_attention" and "sliding_window" in self.saved)
                renamed = {new: old for old, new in reversed(_OLD_KINDS.items())} if self.random.random() < 0.3 else {}
                items = [renamed.get(kind, kind) for kind in self.random.choices(kinds, k=layers)]
                given[name] = items if isinstance(value, list) else "".join(map(str, items))
            elif name in self._layer_counts and value is not _ABSENT:
                given[name] = layers
            elif name.endswith(configs.BY_LAYER) and isinstance(value, dict) and value:
                given[name] = {
                    str(layer): next(iter(value.values())) for layer in range(layers) if self.random.random() < 0.3
                }
        return {name: value for name, value in given.items() if value is not _ABSENT}

    @functools.cached_property
    def _layer_counts(self) -> set[str]:
        return {configs.text_field(self.config, "num_hidden_layers")}

    def _is_by_layer(self, name: str) -> bool:
        value = self.saved.get(name, self.old_keys.get(name))
        return name in self.layer_lists or (
            isinstance(value, list | str) and name in self.old_keys and len(value) == self.layers
        )

    def _run(self, given: dict[str, Any]) -> Draw | None:
        """Also with symbols, which show the expressions and conditions that are worth trying."""
        config = self._construct(given)
        if config is None:
            return None
        self.traced += 1
        if self.traced < DRAWS // 4:
            symbols = {
                name: symbol(value, name) if type(value) in (int, float) else value for name, value in given.items()
            }
            names = {
                key: value for key, value in replacements(_Loops()).items() if key in ("range", "int", "min", "max")
            }
            with contextlib.ExitStack() as stack:
                for module in {type(own).__module__ for _, own in configs.sub_configs(config)}:
                    stack.enter_context(mock.patch.dict(vars(sys.modules[module]), names))
                stack.enter_context(
                    listening(lambda condition, outcome: self.conditions.setdefault(condition) or outcome)
                )
                traced = self._construct(symbols)
            for name in self.names if traced is not None else ():
                value = configs.field(traced, name)
                for item in value if isinstance(value, list) and name in self.layer_lists else [value]:
                    if isinstance(item, Symbol):
                        self.values[name][expression_of(item)] = None
        return Draw(given, config)

    def _given(self, draw: Draw, layer: int | None) -> Any:
        tables = {table: {} for table in self.tables if any(name.startswith(f"{table}.") for name in draw.given)}  # type: ignore[var-annotated]
        return {**draw.given, **tables, LAYER: layer}.get

    def rule(self, name: str) -> Expression:
        def under_either_name(part: Expression) -> Expression:
            is_rotary = isinstance(part, str) and "rope_parameters." in part
            return ("else", part, part.replace("rope_parameters", "rope_scaling")) if is_rotary else part

        return rewrite(self._rule(name), under_either_name)

    def _rule(self, name: str) -> Expression:
        if name not in self.layer_lists:
            return self._learn(name, [(draw, None, _single_value(draw.config, name)) for draw in self.draws])
        draws = [draw for draw in self.draws if all(_is_kept(draw, other) for other in self.layer_lists - {name})]
        if name not in self.saved:  # the class derives it, and may do so wrongly from more layers than there are
            draws = [draw for draw in draws if not self._counts_absent_layers(draw)]
        lists = [(draw, items) for draw in draws if isinstance(items := configs.field(draw.config, name), list)]
        count = self._learn(name, [(draw, None, len(items)) for draw, items in lists], counting=True)
        samples = [(draw, layer, item) for draw, items in lists for layer, item in enumerate(items)]
        return ("each", count, self._learn(name, samples))

    def _counts_absent_layers(self, draw: Draw) -> bool:
        layers = configs.field(draw.config, min(self._layer_counts))
        counts = [value for key, value in draw.given.items() if key.endswith("_layers") and isinstance(value, int)]
        return bool(max(counts, default=0) > layers)

    def _leaves(self, name: str, samples: list[Any], counting: bool) -> list[Expression]:
        keys = [
            name,
            *(
                key
                for key in self.choices
                if not isinstance(self.saved.get(key), bool) or isinstance(samples[0][2], bool)
            ),
        ]
        lists = [key for key in keys if self._is_by_layer(key)]
        seen = list(dict.fromkeys(constant(value) for _, _, value in samples if not isinstance(value, dict | tuple)))[
            :6
        ]
        if counting:
            return [*self._layer_counts, *(("len", key) for key in lists), *seen]
        if samples[0][1] is None:
            return [*keys, *self.values[name], *(("len", key) for key in lists), *seen]
        prefix, by_layer, key = name.partition(configs.BY_LAYER + ".")
        overridden = [("override", prefix + configs.BY_LAYER, LAYER, constant(key)), prefix + key] if by_layer else []
        return [*overridden, *(("at", key, LAYER) for key in lists), *self.values[name], *seen]

    def _tests(self, leaves: list[Expression], by_layer: bool, guessing: bool) -> list[Expression]:
        tests: list[Expression] = [("null", key) for key in (*self.choices, *self.tables)]
        tests += [
            ("==", key, constant(value))
            for key, value in self.defaults.items()
            if key in self.choices and value != self.saved[key]
        ]
        tests += [key for key, values in self.choices.items() if any(isinstance(value, bool) for value in values)]
        tests += [each for each in self.conditions if each[0] != "is" and (by_layer or LAYER not in names_in(each))]
        if not by_layer:
            return tests
        tests += [("null", leaf) for leaf in leaves if isinstance(leaf, tuple) and leaf[0] == "override"]
        small = [key for key, values in self.choices.items() if 3 in values and _COUNTS_LAYERS.search(key)]
        for key, values in self.choices.items():
            if self._is_by_layer(key):
                kinds = [*dict.fromkeys(self.saved.get(key) or self.old_keys.get(key) or ()), *_OLD_KINDS]
                tests += [("==", ("at", key, LAYER), constant(kind)) for kind in kinds]
            elif any(isinstance(value, list) for value in values):
                tests += [("in", LAYER, key), ("in", ("+", LAYER, 1), key)]
        if not guessing:
            return tests
        ends = [("-", count, back) for count in self._layer_counts for back in small]
        tests += [("recurs", key, LAYER, end) for key in self.choices if key.endswith("layer_types") for end in ends]
        tests += [("<", LAYER, bound) for bound in (*small, 1, 2, 3, 4)] + small
        tests += [("<", ("+", LAYER, back), count) for count in self._layer_counts for back in (*small, 1)]
        return tests + [("==", ("%", LAYER, period), rest) for period in range(2, 7) for rest in range(period)]

    def _learn(self, name: str, samples: list[Any], counting: bool = False) -> Expression:
        leaves = list(dict.fromkeys([*self._leaves(name, samples, counting), UNKNOWN]))
        lookups = [self._given(draw, layer) for draw, layer, _ in samples]

        def bits(outcomes: Any) -> int:
            return sum(1 << index for index, outcome in enumerate(outcomes) if outcome)

        def right_on(leaf: Expression) -> int:
            if leaf == UNKNOWN:
                return bits(sample[2] is UNKNOWN for sample in samples)
            return bits(attempt(leaf, lookup) == sample[2] for lookup, sample in zip(lookups, samples, strict=True))

        everything = (1 << len(samples)) - 1
        right = {}
        for leaf in leaves:
            right[leaf] = right_on(leaf)
            if right[leaf] == everything and names_in(leaf):
                return leaf
        # What a config states is taken as it is, unless the class was seen to change it.
        own = name if samples[0][1] is None else ("at", name, LAYER)
        rules, left = [], everything
        renamed = [(("==", own, constant(old)), constant(new)) for old, new in _OLD_KINDS.items() if own != name]
        for test, leaf in [*renamed, (("not", ("null", name)), ("len", name) if counting else own)]:
            applies = left & bits(truth(test, lookup) for lookup in lookups)
            if applies and not applies & ~right_on(leaf):
                rules += [test, leaf]
                left &= ~applies
        right = {leaf: each for leaf, each in right.items() if each}

        @functools.cache
        def tests(guessing: bool) -> dict[int, Expression]:
            found: dict[int, Expression] = {}
            for test in dict.fromkeys(self._tests(leaves, own != name, guessing)):
                outcomes = [truth(test, lookup) for lookup in lookups]
                found.setdefault(bits(outcomes), test)
                found.setdefault(bits(outcome is False for outcome in outcomes), negated(test))
            return found

        def solve(among: int, lists: list[str]) -> Expression:
            """Conditions that the class's code did not show come second. Last, it parts by which lists are stated."""
            if among.bit_count() < LEAST_SUPPORT:
                return UNKNOWN
            if found := _decision_list(right, tests(False), among) or _decision_list(right, tests(True), among):
                return ("if", *found) if len(found) > 1 else found[0]
            if not lists:
                return UNKNOWN
            missing = bits(lookup(lists[0]) is None for lookup in lookups)
            without, within = solve(among & missing, lists[1:]), solve(among & ~missing, lists[1:])
            return without if without == within else ("if", ("null", lists[0]), without, within)

        lists = sorted(filter(self._is_by_layer, self.choices), key=lambda key: ("types" not in key, key in self.saved))
        rest = solve(left, lists[:3])
        return ("if", *rules, rest) if rules else rest


def _decision_list(right: dict[Expression, int], tests: dict[int, Expression], left: int) -> list[Expression] | None:
    """Sets of samples are bits. A list that is not both short and right on all would be right only by chance."""
    rules: list[Expression] = []
    while len(rules) <= 2 * MOST_RULES:
        if last := [leaf for leaf, holds in right.items() if not left & ~holds]:
            return [*rules, last[0]]
        live = {bits & left: (test,) for bits, test in reversed(tests.items()) if bits & left}
        pairs = {a & b: live[a] + live[b] for a, b in itertools.combinations(live, 2) if a & b}
        candidates = (
            (bits.bit_count() / len(conditions) ** 2, bits, conditions, leaf)
            for bits, conditions in (pairs | live).items()
            for leaf, holds in right.items()
            if not bits & ~holds and bits.bit_count() >= LEAST_SUPPORT
        )
        best = max(candidates, key=lambda rule: rule[0], default=None)
        if best is None:
            return [*rules, UNKNOWN] if left & right.get(UNKNOWN, 0) else None
        rules += [joined("and", best[2]), best[3]]
        left &= ~best[1]
    return None


def _set_by_wrapper(config: Any, keys: set[str]) -> set[str]:
    """The keys of inner configs for which the wrapper has defaults of its own. They must be stated."""
    inner = [(prefix, own) for prefix, own in configs.sub_configs(config) if prefix]
    try:
        whole, alone = type(config)(), {prefix: type(own)() for prefix, own in inner}
    except Exception:  # a class need not have defaults for all
        return {key for key in keys for prefix, _ in inner if key.startswith(prefix)}
    return {
        key
        for key in keys
        for prefix, own in alone.items()
        if key.startswith(prefix) and configs.field(whole, prefix[:-1]) is not None
        if configs.field(whole, key) != configs.field(own, key.removeprefix(prefix))
    }


def rules_for(
    config: Any, stated: dict[str, Any], names: set[str], layer_lists: set[str], requires: list[Expression]
) -> dict[str, Any]:
    """The keys of a profile that say how a config is read."""
    rules = FieldRules(config, stated, names, layer_lists & names)
    fields = {name: rules.rule(name) for name in sorted(names)} | {key: key for key in rules.not_understood}
    read = {name for rule in fields.values() for name in names_in(rule)}
    return {
        "requires": [*requires, *(("null", key) for key in rules.not_understood)],
        "defaults": {
            name: value
            for name, value in sorted(rules.defaults.items())
            if name in read - _set_by_wrapper(config, read)
        },
        "fields": fields,
    }
