"""The length of a tokenized row, in the columns that Trainer and each of TRL's trainers give it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base_errors import InputError
from .._optional import require

_IGNORED_LABEL = -100
_PROMPTS = ("prompt_ids", "prompt_input_ids")
# Each holds an answer. KTO's `KL_` ones are another row's, after this row's prompt.
_ANSWERS = (
    *("input_ids", "chosen_ids", "rejected_ids", "chosen_input_ids", "rejected_input_ids", "input_ids_chosen"),
    *("input_ids_rejected", "completion_ids", "KL_completion_ids", "completion_input_ids", "KL_completion_input_ids"),
)
_WHOLE_ROWS = ("input_ids", "chosen_labels", "completion_labels")  # with one of these, the answers have their prompt


class Counted(NamedTuple):
    tokens: int
    prompt: int = 0  # those of them that get no loss


def is_tokenized(row: Any) -> bool:
    return isinstance(row, Mapping) and any(name in row for name in _ANSWERS)


def _prompt_column(columns: Any) -> str | None:
    """The column that comes before each answer, if the answers lack it."""
    if any(name in columns for name in _WHOLE_ROWS):
        return None
    return next((name for name in _PROMPTS if name in columns), None)


def _as_list(tokens: Any) -> list[int]:
    return list(tokens.tolist() if hasattr(tokens, "tolist") else tokens)


def count_tokenized(row: Mapping[str, Any]) -> Counted:
    try:
        longest = max(len(row[name]) for name in _ANSWERS if name in row)
        if prompt := _prompt_column(row):
            return Counted(len(row[prompt]) + longest, len(row[prompt]))
        labels = row.get("labels")
        unscored = (
            _as_list(labels).count(_IGNORED_LABEL)
            if "input_ids" in row and getattr(labels, "ndim", isinstance(labels, list))
            else 0
        )
    except (TypeError, ValueError):
        raise InputError("expected lists of token ids") from None
    return Counted(longest, min(unscored, longest))


def tokens_of_stored(dataset: Any) -> list[int]:
    """The tokens in every row of a `datasets.Dataset`, without reading one."""
    compute = require("pyarrow.compute", "Reading a data set")
    prompt = _prompt_column(dataset.column_names)
    answers = [name for name in _ANSWERS if name in dataset.column_names]
    tokens: list[int] = []
    for table in dataset.with_format("arrow", columns=[*answers, *filter(None, [prompt])]).iter(10_000):
        longest = compute.max_element_wise(*(compute.list_value_length(table[name]) for name in answers))
        whole = compute.add(longest, compute.list_value_length(table[prompt])) if prompt else longest
        tokens += whole.fill_null(0).to_pylist()
    return tokens
