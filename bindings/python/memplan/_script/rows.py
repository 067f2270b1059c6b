"""Follows the limit on a row's length, from a tokenizer through datasets and the collator to the trainer.

A record of kind "rows" stands for token ids and for whatever holds them: an encoding, an example, a batch or a dataset.
"""

from __future__ import annotations

from typing import Any

from .run import Clock, Run
from .values import UNKNOWN, Call, Field, Function, LeftToCommand, Place, Record, Symbol, is_record

CUT_BY_TRAINER = LeftToCommand("max_length")
MAPPING = ("map", "with_transform")

_COLUMNS = ("input_ids", "input_ids_chosen", "input_ids_rejected")
_SPLITS = ("train", "test", "validation")
_LIMIT = "<limit>"  # stored as a field, so that it is copied when a dict is updated from a tokenizer's output
# The methods and functions that make no row longer.
_KEEPING = {
    *("clone", "copy", "cpu", "detach", "flatten", "items", "long", "squeeze", "to", "tolist", "unsqueeze"),
    *("cast_column", "filter", "flatten_indices", "remove_columns", "rename_column", "select", "select_columns"),
    *("shard", "shuffle", "skip", "sort", "take", "to_iterable_dataset", "train_test_split", "with_format"),
    *("Dataset.from_dict", "Dataset.from_list", "DatasetDict", "LongTensor", "Subset", "array", "as_tensor"),
    *("deepcopy", "default_data_collator", "dict", "list", "pad_sequence", "random_split", "stack", "tensor"),
}


class PaddedLimit(Field):
    """A limit to which every row is padded."""


def make(run: Clock, limit: Field) -> Record:
    return Record("rows", limit.place, run.clock, {_LIMIT: limit})


def longest(limits: list[Field]) -> Field:
    """The largest of the limits. It is a number only if all of them are."""
    others = [limit for limit in limits if type(limit.value) is not int]
    if not others:
        return max(limits, key=lambda limit: limit.value)
    alike = all(limit.value == others[0].value for limit in limits)
    return others[0] if alike else Field(UNKNOWN, others[0].place)


def limit_of(value: Any, place: Place, depth: int = 0) -> Field:
    """The length limit of rows, or of a dict that holds rows. For anything else it is unknown, at `place`."""
    if not is_record(value, "rows", "dict") or value.doubtful or depth > 3:
        return Field(UNKNOWN, place)
    if value.unread and value.kind == "rows":
        return Field(UNKNOWN, value.unread)
    inner = {name: part for name, part in value.fields.items() if part.value is not value}
    limits = [limit_of(inner[name].value, inner[name].place, depth + 1) for name in _COLUMNS + _SPLITS if name in inner]
    if _LIMIT in inner and inner.keys().isdisjoint(_COLUMNS):
        limits.append(inner[_LIMIT])
    return longest(limits or [Field(UNKNOWN, place)])


def holds_rows(value: Any) -> bool:
    return is_record(value, "rows", "dict") and any(name in value.fields for name in (_LIMIT, *_COLUMNS, *_SPLITS))


def like(run: Clock, value: Any, place: Place, more_tokens: int = 0) -> Record:
    """New rows with the limit of those in `value`."""
    limit = limit_of(value, place)
    if more_tokens:
        is_known = type(limit.value) is int
        limit = type(limit)(limit.value + more_tokens, limit.place) if is_known else Field(UNKNOWN, place)
    return make(run, limit)


def call(run: Run, callee: Symbol, call: Call) -> Any:
    if callee.name in MAPPING and callee.name != callee.path:  # a method of an imported dataset
        return mapped(run, UNKNOWN, call)
    first = next(iter(call.values()), None)
    keeps = callee.name in _KEEPING or ".".join(callee.path.split(".")[-2:]) in _KEEPING
    return like(run, first, call.place) if keeps and holds_rows(first) else UNKNOWN


def call_method(run: Run, rows: Record, name: str, call: Call) -> Any:
    if name in ("extend", "set_transform") or (name in ("append", "insert") and rows.born < run.loop_since):
        rows.unread = call.place
    return like(run, rows, call.place) if name in _KEEPING else UNKNOWN


def mapped(run: Run, dataset: Any, call: Call) -> Any:
    """What `map` or `with_transform` makes of a dataset."""
    given = call.named("function")
    extra = call.keyword("fn_kwargs")
    keywords = dict(extra.fields) if is_record(extra, "dict") else {}
    unread = extra.unread if is_record(extra, "dict") else None if extra is None else call.place
    example = Field(like(run, dataset, call.place), call.place)
    result = _apply(
        run, given["function"].value if "function" in given else None, Call(call.place, [example], keywords, unread)
    )
    leaves_rows = is_record(result, "dict") and not (holds_rows(result) or result.unread or result.doubtful)
    return like(run, dataset if leaves_rows else result, call.place)


def _apply(run: Run, callee: Any, call: Call, method: str = "__call__") -> Any:
    if is_record(callee, "instance"):
        callee = run.attribute(callee, method)
    return run.invoke(callee, call) if isinstance(callee, Function) else UNKNOWN


def of_dataset(run: Run, dataset: Field) -> Field:
    value, place = dataset
    if is_record(value, "instance"):
        value = _apply(run, value, Call(place, [Field(UNKNOWN, place)], {}), "__getitem__")
    return limit_of(value, place)


def collated(run: Run, collator: Field, limit: Field) -> Field:
    """The limit of the batches that a collator makes of rows within `limit`."""
    value, place = collator
    if is_record(value, "collator"):
        return padded(limit, value.fields)
    if value is None or (isinstance(value, Symbol) and value.name == "default_data_collator"):
        return limit
    if is_record(value, "instance") and "DataCollator" in value.class_name and "__call__" not in value.fields:
        return padded(limit, value.fields)
    return limit_of(_apply(run, value, Call(place, [Field(make(run, limit), place)], {})), place)


def padded(limit: Field, options: dict[str, Field]) -> Field:
    """The limit after a library's collator or a tokenizer's `pad`, which can lengthen rows but never cut them."""
    padding = options.get("padding")
    if padding is None or padding.value in (True, False, None, "longest", "do_not_pad"):
        return limit
    length = options.get("max_length", padding)
    return longest([PaddedLimit(*length) if type(length.value) is int else Field(UNKNOWN, length.place), limit])
