"""Handles a tokenizer's calls, to track its length limit and the tokens that are added to it."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any

from . import rows
from .observed import Observed
from .operators import attempt, most_items
from .run import Run
from .values import SCALARS, UNKNOWN, Call, Field, Instance, Record, Symbol, Unknown, is_record, truth

_ADDED = "<added tokens>"
_ENCODERS = ("__call__", "encode", "encode_plus", "batch_encode_plus", "apply_chat_template")
_ADDS_NONE = re.compile(
    r"print|type|len|repr|str|dir|id|getattr|hasattr|isinstance|functools\.partial|(transformers|datasets|torch)\..*"
    r"|trl\.(.*\.)?(ConstantLengthDataset|\w*apply_chat_template)"
)
_FEW_TOKENS = 128  # this many extra embedding rows are well within any estimate's margin


@dataclass(frozen=True)
class GrownSize(Unknown):
    """The length of the tokenizer of the checkpoint `name`, after at most _FEW_TOKENS were added."""

    name: Any = None


def size(tokenizer: Any) -> Unknown:
    if not is_record(tokenizer, "tokenizer") or tokenizer.doubtful or not is_few(tokenizer.get(_ADDED)):
        return UNKNOWN
    return GrownSize(checkpoint_of(tokenizer))


def checkpoint_of(loaded: Record) -> Any:
    """The name that a model or tokenizer was loaded by. One that is not known is told by how it is written."""
    name = loaded.fields.get("pretrained_model_name_or_path")
    if name is None or name.value != UNKNOWN:
        return name and name.value
    return ast.dump(name.place.node.value if isinstance(name.place.node, ast.keyword) else name.place.node)


def is_few(tokens: Any) -> bool:
    return type(tokens) is int and tokens <= _FEW_TOKENS


def hand_over(callee: Any, call: Call) -> None:
    """A function that is not read may add tokens to a tokenizer that it gets."""
    for value, place in (*call.positional, *call.keywords.values()):
        if is_record(value, "tokenizer") and not (isinstance(callee, Symbol) and _ADDS_NONE.fullmatch(callee.path)):
            value.fields[_ADDED] = Field(UNKNOWN, place)


def _count(tokens: Any) -> int | None:
    is_one = isinstance(tokens, SCALARS) or (isinstance(tokens, Instance) and tokens.path.endswith("AddedToken"))
    return 1 if is_one else most_items(tokens)


def _count_special(tokens: dict[str, Field]) -> list[int | None]:
    """Counts special tokens. A key such as `pad_token` adds one, even if its value is unknown."""
    counts = [_count(part.value) for name, part in tokens.items() if name.endswith("special_tokens")]
    return [*counts, sum(name.endswith("_token") for name in tokens)]


def _add_tokens(tokenizer: Record, counts: list[int | None], call: Call) -> None:
    """Tokens added in a branch that may not run count too, so the total is an upper bound."""
    tokenizer.fields[_ADDED] = Field(attempt(sum, [tokenizer.get(_ADDED, 0), *counts]), call.place)


def load(run: Run, seen: Observed, call: Call) -> Record:
    tokenizer = run.new_record("tokenizer", call, "pretrained_model_name_or_path")
    _add_tokens(tokenizer, _count_special(call.keywords), call)
    if "model_max_length" in call.keywords:
        seen.lengths.append(call.keywords["model_max_length"])
    return tokenizer


def call_method(run: Run, seen: Observed, tokenizer: Any, name: str, call: Call) -> Any:
    """Handles a tokenizer's method. An unknown object counts as one if it gets `truncation` or `padding`."""
    is_known = is_record(tokenizer, "tokenizer")
    if is_known and name in ("add_tokens", "add_special_tokens"):
        tokens: Any = next((part.value for part in call.named("tokens").values()), UNKNOWN)
        is_dict = is_record(tokens, "dict") and not tokens.unread
        _add_tokens(tokenizer, _count_special(tokens.fields) if is_dict else [_count(tokens)], call)
    if is_known and name == "pad" and call.positional:
        return rows.make(run, rows.padded(rows.limit_of(*call.positional[0]), call.keywords))
    if name not in _ENCODERS or not (is_known or {"truncation", "padding"} & call.keywords.keys()):
        return UNKNOWN
    limit = call.keywords.get("max_length")
    by_default = bool(limit) and not call.keyword("padding") and not call.unread and name != "apply_chat_template"
    truncation = call.keyword("truncation", by_default)
    if limit is None or limit.value is None:
        limit = tokenizer.fields.get("model_max_length") if is_known and not call.unread else None
    if limit is None or not isinstance(limit.value, int | Unknown):
        return rows.make(run, Field(UNKNOWN, call.place))
    seen.lengths.append(limit)
    cuts = truth(truncation) and truncation != "do_not_truncate"
    if call.keyword("padding") == "max_length":
        limit = rows.PaddedLimit(*limit)
    return rows.make(run, limit if cuts else Field(UNKNOWN, call.place))
