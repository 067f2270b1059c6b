"""Models other than the trained one. Only judges, and a reference model that is loaded the same way, are counted."""

from __future__ import annotations

import ast
from typing import Any

from .. import _native
from .._base_errors import UnsupportedError
from .judges import read_judges
from .layers import Layers
from .observed import Observed
from .values import UNKNOWN, Field, Instance, Record, Symbol, is_record, truth

_LOADING = (
    "model",
    "dtype",
    "cast_to",
    "config",
    "quantization_config",
    "load_in_4bit",
    "load_in_8bit",
    "attn_implementation",
)


def _loading(model: Record) -> dict[str, Field]:
    named = {_native.describe_key(name)[1]: part for name, part in model.fields.items() if part.value is not None}
    return {name: part for name, part in named.items() if name in _LOADING}


def _alike(one: dict[str, Field], other: dict[str, Field], depth: int = 0) -> bool:
    return one.keys() == other.keys() and depth < 4 and all(_same(one[name], other[name], depth) for name in one)


def _same(one: Field, other: Field, depth: int) -> bool:
    """Unknown values are taken as the same if they are written the same."""
    a, b = one.value, other.value
    if isinstance(a, Record) and isinstance(b, Record):
        return a is b or (not (a.unread or b.unread) and _alike(a.fields, b.fields, depth + 1))
    if UNKNOWN in (a, b) or isinstance(a, Instance):
        return ast.dump(one.place.node) == ast.dump(other.place.node)
    return bool(_plain(a) == _plain(b))


def _plain(value: Any) -> Any:
    return value.name if isinstance(value, Symbol) else value


def _is_like_policy(reference: Any, trainer: Record, model: Record | None) -> bool:
    if model is None or not is_record(reference, "model"):
        return isinstance(reference, str) and reference == trainer.get("model")
    return bool(model.unread or not reference.unread) and _alike(_loading(model), _loading(reference))


def read_other_models(
    job: Layers, seen: Observed, trainer: Record, model: Record | None, arguments: Record | None
) -> None:
    reference = trainer.get("ref_model")
    if reference is not None:
        place = trainer.fields["ref_model"].place
        has_adapters = is_record(trainer.get("peft_config"), "peft") or (model and model.get("peft_in_script"))
        if has_adapters and truth(reference):
            raise UnsupportedError(f"{place}: a `ref_model` beside adapters is not modelled")
        if not _is_like_policy(reference, trainer, model):
            job.not_counted(
                place, "a `ref_model` that may differ from the trained model in name, dtype or quantization"
            )
        elif any(each and each.get("precompute_ref_log_probs") for each in (arguments, trainer)):
            job.not_counted(place, "a `ref_model` beside `precompute_ref_log_probs`")
    used = [record for record in (model, reference, *read_judges(job, trainer)) if isinstance(record, Record)]
    if any(record not in seen.records for record in used):
        return  # the model in use was chosen in an unknown branch, so any record may be it
    for other in seen.records:
        if other.kind == "model" and other.class_name and other not in used:
            job.not_counted(other.place, "a further model")
