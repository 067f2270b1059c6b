"""Unsloth's calls, and what it changes in a trainer's arguments."""

from __future__ import annotations

import ast
import re
from typing import Any

from .._base_errors import UnsupportedError
from .._trainers import TRAINERS
from .observed import Observed
from .run import Run
from .values import UNKNOWN, Call, Field, Place, Record, Symbol, is_record, truth

LOADERS = {
    "FastLanguageModel": "FastLanguageModel",
    **dict.fromkeys(("FastModel", "FastTextModel", "FastVisionModel"), "FastModel"),
}
_LOADING_ORDER = (
    "model_name",
    "max_seq_length",
    "dtype",
    "load_in_4bit",
    "load_in_8bit",
    "load_in_16bit",
    "full_finetuning",
)
_ADAPTING_ORDER = ("model", "r", "target_modules", "lora_alpha", "lora_dropout", "bias")
# These change nothing, or only lower the need, or matter only beside an option that is refused.
_IDLE = (
    "fix_tokenizer", "random_state", "max_lora_rank", "gpu_memory_utilization", "float8_kv_cache", "disable_log_stats",
    "offload_embedding", "rope_scaling", "device_map", "attn_implementation", "temporary_location", "fullgraph",
    "finetune_vision_layers", "finetune_audio_layers", "max_seq_length", "use_gradient_checkpointing",
)  # fmt: skip
_OF_MODEL = ("qat_scheme", "offload_layers", "checkpoint_skip_layers")  # `get_peft_model` takes them, and PEFT does not
_TARGETS = {
    "finetune_attention_modules": ["q_proj", "k_proj", "v_proj", "o_proj"],
    "finetune_mlp_modules": ["gate_proj", "up_proj", "down_proj"],
}
_KEPT = "kept_by_unsloth"  # a field of the model, for what only the trainer settles
_DEFAULT_LENGTH = 2048
_LENGTH_OF_TRL = 1024  # Unsloth cannot tell it from none given
_IMPORT = "what importing Unsloth changes in the trainer"


def is_loader(class_name: str) -> bool:
    return re.fullmatch(r"Fast\w*Model", class_name) is not None


def _is_loaded(model: Any) -> bool:
    return is_record(model, "model") and _KEPT in model.fields


def note_import(seen: Observed, tree: ast.AST, source: str) -> None:
    for node in getattr(tree, "body", ()):
        match node:
            case ast.Import([ast.alias("unsloth"), *_]) | ast.ImportFrom("unsloth"):
                seen.not_counted.setdefault(_IMPORT, Place(source, node))


def load(run: Run, seen: Observed, class_name: str, call: Call) -> list[Any]:
    """`from_pretrained`, which returns the model and its tokenizer."""
    place, given = call.place, call.named(*_LOADING_ORDER)
    kept = {
        "length": given.get("max_seq_length", Field(_DEFAULT_LENGTH, place)),
        "checkpointing": given.get("use_gradient_checkpointing", Field("unsloth", place)),
        "whole": given.pop("full_finetuning", Field(False, place)),
    }
    fields = {name: part for name, part in given.items() if name not in _IDLE and part.value is not None}
    for theirs, ours in (
        ("model_name", "pretrained_model_name_or_path"),
        ("resize_model_vocab", "resize_token_embeddings"),
    ):
        if theirs in fields:
            fields[ours] = fields.pop(theirs)
    others = [kept["whole"], fields.pop("load_in_16bit", None), fields.get("load_in_8bit")]
    overrides = {truth(part.value) for part in others if part}
    fields.setdefault("load_in_4bit", Field(True, place))
    if overrides - {False}:
        fields["load_in_4bit"] = Field(False if True in overrides else UNKNOWN, place)
    if truth(kept["whole"].value):
        fields.pop("load_in_8bit", None)
    fields["use_unsloth"] = Field(True, place)
    fields["unsloth_loader"] = Field(LOADERS.get(class_name, UNKNOWN), place)
    model = seen.make(run, "model", class_name, call._replace(positional=[], keywords=fields))
    model.fields[_KEPT] = Field(Record("dict", place, run.clock, kept), place)
    return [model, UNKNOWN]


def _default_targets(given: dict[str, Field]) -> Any:
    chosen = {switch: truth(given.pop(switch).value) if switch in given else True for switch in _TARGETS}
    if None in chosen.values():
        return UNKNOWN
    return [name for switch, names in _TARGETS.items() if chosen[switch] for name in names]


def _add_adapters(run: Run, seen: Observed, model: Record, call: Call) -> None:
    place, given = call.place, call.named(*_ADAPTING_ORDER)
    kept = model.get(_KEPT)
    if truth(kept.get("whole")):
        return
    if (language := given.pop("finetune_language_layers", None)) and truth(language.value) is not True:
        raise UnsupportedError(f"{language.place}: `finetune_language_layers`: leaving them frozen is not modelled")
    run.store(kept, "checkpointing", *given.get("use_gradient_checkpointing", Field("unsloth", place)))
    for name in given.keys() & _OF_MODEL:
        run.store(model, name, *given.pop(name))
    fields = {
        "r": Field(16, place),
        "lora_dropout": Field(0.0, place),
        "target_modules": Field(_default_targets(given), place),
    }
    fields |= {name: part for name, part in given.items() if name not in (*_IDLE, "model") and part.value is not None}
    config = seen.make(run, "peft", "LoraConfig", call._replace(positional=[], keywords=fields))
    run.store(model, "peft_config", config, place)
    run.store(model, "peft_in_script", True if truth(kept.get("whole")) is False else UNKNOWN, place)
    kept.fields["adapted"] = Field(True, place)


def call(run: Run, seen: Observed, callee: Symbol, call: Call) -> Any:
    """Unknown for a call that is not Unsloth's."""
    first = next(iter(call.values()), call.keyword("model", call.keyword("trainer")))
    if callee.name == "train_on_responses_only" and is_record(first, "trainer"):
        return first
    if not _is_loaded(first):
        return UNKNOWN
    if callee.name == "add_new_tokens":
        seen.not_counted["training the embeddings for new tokens"] = call.place
    if not is_loader(Symbol(callee.path.rpartition(".")[0]).name):
        return UNKNOWN
    if callee.name == "get_peft_model":
        _add_adapters(run, seen, first, call)
    return first


def _take(records: list[Record], name: str) -> Field | None:
    parts = [part for record in records if (part := record.fields.pop(name, None)) and part.value is not None]
    return parts[-1] if parts else None


def _row_limit(records: list[Record], of_model: Field) -> Field:
    older, newer = _take(records, "max_seq_length"), _take(records, "max_length")
    stated = older or (newer if newer and newer.value != _LENGTH_OF_TRL else None)
    if stated is None or (type(stated.value) is type(of_model.value) is int and of_model.value < stated.value):
        return of_model
    return stated


def _checkpointing(part: Field) -> dict[str, Field]:
    if part.value == "unsloth":
        return {"gradient_checkpointing": Field(True, part.place), "use_unsloth_gc": Field(True, part.place)}
    on = truth(part.value)
    offloads = {} if on is None else {"use_unsloth_gc": Field(False, part.place)}
    return {"gradient_checkpointing": Field(UNKNOWN if on is None else on, part.place), **offloads}


def settle(seen: Observed, trainer: Record | None) -> None:
    """Rewrites the trainer's arguments as Unsloth does, before they are read."""
    given = trainer.get("model") if trainer else None
    model: Any = given if is_record(given, "model") else seen.last("model")
    if not _is_loaded(model):
        return
    if model.class_name not in LOADERS:
        raise UnsupportedError(f"{model.place}: Unsloth's {model.class_name} is not modelled")
    kept = model.fields.pop(_KEPT).value
    seen.not_counted.pop(_IMPORT, None)
    if "adapted" not in kept.fields and any(each and each.get("peft_config") is not None for each in (model, trainer)):
        raise UnsupportedError(f"{model.place}: Unsloth with adapters that PEFT or TRL adds is not modelled")
    arguments = trainer.get("args") if trainer else None
    arguments = arguments if isinstance(arguments, Record) else seen.last_arguments()
    records = [record for record in (arguments, trainer) if record]
    asked = arguments.fields.get("gradient_checkpointing") if arguments else None
    for record in records:
        for name in ("gradient_checkpointing", "gradient_checkpointing_kwargs"):
            record.fields.pop(name, None)
        for name in ("fp16", "bf16"):  # asked of the card, they agree with what Unsloth picks
            if not isinstance(record.get(name), bool):
                record.fields.pop(name, None)
    seen.settings |= _checkpointing(kept.fields["checkpointing"])
    if kept.get("checkpointing") is False and asked and asked.value is True:  # otherwise the model's setting holds
        seen.settings["gradient_checkpointing"] = Field(True, kept.fields["checkpointing"].place)
    if trainer is None or TRAINERS.get(trainer.class_name) != "sft":
        seen.lengths.append(kept.fields["length"])
        return
    trainer.fields["max_length"] = _row_limit(records, kept.fields["length"])
    if trainer.get("data_collator") is not None:  # it then leaves the batches to that collator
        off = Field(False, trainer.fields["data_collator"].place)
        trainer.fields |= {"padding_free": off, "packing": off}
