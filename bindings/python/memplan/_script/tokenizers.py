"""What a tokenizer's calls come to: the limit on what it encodes, and the tokens that are added to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import rows
from .observed import Observed
from .values import UNKNOWN, Call, Field, Record, Unknown, is_record, truth

if TYPE_CHECKING:
    from .interpreter import Interpreter

_ENCODERS = ("__call__", "encode", "encode_plus", "batch_encode_plus", "apply_chat_template")


def load(run: Interpreter, seen: Observed, call: Call) -> Record:
    tokenizer = run.new_record("tokenizer", call, "pretrained_model_name_or_path")
    if "model_max_length" in call.keywords:
        seen.lengths.append(call.keywords["model_max_length"])
    return tokenizer


def call_method(run: Interpreter, seen: Observed, tokenizer: Any, name: str, call: Call) -> Any:
    """A tokenizer that is not known is told by its keywords."""
    is_known = is_record(tokenizer, "tokenizer")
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
    return rows.make(run, limit if cuts else Field(UNKNOWN, call.place))
