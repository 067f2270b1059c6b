"""Turns the objects that a script made into settings, and lists what could not be read."""

from __future__ import annotations

import ast
import re
from collections.abc import Container
from pathlib import Path
from typing import Any, NoReturn

from .. import _native
from .._base_errors import UnsupportedError
from .._trainers import CONFIGS, GENERATING, TRAINERS
from . import foreign, unsloth
from .checkpointing import ON_MODEL, read_options
from .judges import JUDGES
from .layers import Layers
from .observed import Observed
from .other_models import read_other_models
from .tokenizers import GrownSize
from .values import UNKNOWN, Fallback, Field, Instance, LeftToCommand, OwnCard, Place, Record, Unknown, is_record, truth

# The trainer's arguments that need more than their value passed on.
_TRAINER_OBJECTS = ("model", "args", "peft_config", "quantization_config", "compute_metrics", *JUDGES)
# Those that no setting stands for, and that are read elsewhere or change nothing.
_OTHER_ARGUMENTS = (
    *("model_init", "ref_model", "data_collator", "train_dataset", "eval_dataset", "tokenizer", "processing_class"),
    *("callbacks", "optimizers", "optimizer_cls_and_kwargs", "compute_loss_func", "formatting_func", "infinite"),
    "reward_processing_classes",
)
# What a script may change in a model's config without changing its tensors.
_HARMLESS_IN_CONFIG = (
    *("_token_id", "pretraining_tp", "subfolder", "force_download", "resume_download", "proxies"),
    "_ddp_params_and_buffers_to_ignore",
    *("is_parallelizable", "model_parallel"),  # at most, they keep Trainer from using DataParallel
)
_GENERATING_CLASSES = (
    "CausalLM",
    "LMHeadModel",
    "ImageTextToText",
    "ConditionalGeneration",
    "Vision2Seq",
    "MultimodalLM",
)
# A command that gives one of these is taken to reach a Trainer, in code that is not read.
_OF_A_TRAINER = ("per_device_train_batch_size", "gradient_checkpointing", "bf16", "fp16", "optim")
_NAMES = (str, LeftToCommand, Fallback)  # the types that a model's name or path can have


def _refuse(place: Place, key: str, what: str, hint: str = "") -> NoReturn:
    reason = f"{what} is not modelled{hint}"
    raise UnsupportedError(f"{place}: {reason}", refusals=[{"key": key, "reason": reason}])


def _known_settings(fields: dict[str, Field]) -> dict[str, Field]:
    return {name: part for name, part in fields.items() if _native.describe_key(name)[0] != "unknown"}


def _only_dequantizes(config: Any) -> bool:
    return is_record(config, "quantization") and config.fields.keys() == {"dequantize"}


def _device_map(part: Field) -> Field:
    inner = part.value.get("") if is_record(part.value, "dict") and len(part.value.fields) == 1 else part.value
    if isinstance(inner, OwnCard):
        return Field("cuda", part.place)
    return Field(inner, part.place) if isinstance(inner, Unknown) else part


def _is_opposite(one: Field | None, other: Field | None) -> bool:
    """Whether two keywords are written as `not x` and `x`, where x is not known or is a call."""
    match one, other:
        case Field(value, Place(_, ast.keyword(_, ast.UnaryOp(ast.Not(), x)))), Field(_, Place(_, ast.keyword(_, y))):
            is_open = isinstance(value, Unknown) or (value is False and isinstance(x, ast.Call))
            return is_open and ast.dump(x) == ast.dump(y)
    return False


def _is_other_model(value: Any) -> bool:
    """Whether it is an object of a class that is none of transformers' or PEFT's."""
    if isinstance(value, Instance):
        return "." in value.path and not (
            value.path.startswith(("peft.", "torch.")) or value.path.endswith(_GENERATING_CLASSES)
        )
    return is_record(value, "instance") and not value.doubtful and not value.class_name.endswith(_GENERATING_CLASSES)


def _gets_adapters(model: Record | None, trainer: Record | None) -> bool:
    config: Any = trainer.get("peft_config") if trainer else None
    return bool(model and model.get("peft_in_script") is True or is_record(config, "peft") and not config.doubtful)


class Job(Layers):
    def __init__(self, script: Path, seen: Observed, trainer: Record | None, request: Container[str]) -> None:
        """`request` holds the settings that were given before the script."""
        super().__init__(seen.undecoded.values())
        self._seen = seen
        if trainer and trainer.class_name and trainer.class_name not in TRAINERS:
            _refuse(trainer.place, "trainer", foreign.named_trainer(trainer.class_name))
        if not trainer and "trainer" not in request:
            self._refuse_other_ways(script, request)
        given = trainer.fields if trainer else {}
        arguments = self._find(given.get("args"), seen.last_arguments(), trainer, "training arguments")
        self.arguments = arguments
        model = self._find(given.get("model", given.get("model_init")), seen.last("model"), trainer, "model")

        self.add(seen.settings)
        self._read_model(model, given.get("model"))
        if arguments:
            self._read_arguments(arguments, _gets_adapters(model, trainer))
        if trainer:
            self._read_trainer(trainer, model)
            read_other_models(self, seen, trainer, model, arguments)
        else:
            self._read_without_trainer(script, model, arguments)
        if model:
            self._read_checkpointing(model, trainer)
        # Freezing does not matter with adapters, since PEFT resets `requires_grad`.
        if seen.freezing and not _gets_adapters(model, trainer):
            self.unresolved("trainable_modules", seen.freezing)
        if seen.early_upcast and _gets_adapters(model, trainer):
            self.not_counted(seen.early_upcast, "this cast, made before the adapters,")
        elif seen.early_upcast:
            self.add({"upcast_trainable": Field(True, seen.early_upcast)})
        for what, place in seen.not_counted.items():
            self.not_counted(place, what)

    def _refuse_other_ways(self, script: Path, request: Container[str]) -> None:
        seen = self._seen
        if way := foreign.way_of_training(seen):
            self.refuse_without_trainer(way[0], f"{way[1]} is not modelled")
        elif not (seen.last("model") or seen.last_arguments() or any(key in request for key in _OF_A_TRAINER)):
            self.refuse_without_trainer(script, "no Trainer, model or command that trains was found in it")

    def read_resuming(self, checkpoint: Field | None) -> None:
        if checkpoint is None or isinstance(checkpoint.value, LeftToCommand):
            return
        resumes = {"resume_from_checkpoint": Field(True, checkpoint.place)}
        if truth(checkpoint.value):
            self.add(resumes)
        elif checkpoint.value is False:
            self.add({"resume_from_checkpoint": checkpoint})
        elif truth(checkpoint.value) is None:
            self.add(resumes, implied_by=f"`{checkpoint.place.code()}` at {checkpoint.place} may read a checkpoint")

    def _find(self, part: Field | None, latest: Record | None, trainer: Record | None, what: str) -> Record | None:
        """The object that the trainer is given. If code that is not read made it, the latest of its kind stands in."""
        if part and is_record(part.value, "model", "arguments", "options"):
            found: Record = part.value
            return found
        if part and (isinstance(part.value, _NAMES) or part.value is None):
            return None
        if part and what == "model" and _is_other_model(part.value):
            name = f"`{part.value.path}`" if isinstance(part.value, Instance) else "the script's own class"
            _refuse(part.place, "model", f"a model of {name}")
        if part and (latest or what != "model"):  # if no model was seen at all, _read_model reports it
            self.unread(part.place, what)
        return latest if part or not trainer or trainer.unread else None

    def _read_model(self, model: Record | None, given: Field | None) -> None:
        if model is None:
            if given:
                self.add({"model": given})
                if isinstance(given.value, _NAMES):
                    self.add({"model_in_script": Field(False, given.place)})
                else:
                    self.unread(given.place, "model's dtype, quantization and adapters")
            return
        fields = dict(model.fields)
        if is_record(config := fields.pop("config", Field(None, model.place)).value, "dict"):
            fields = config.fields | fields
        elif config is not None:
            self.not_counted(model.fields["config"].place, "a config of the script's own")
        if is_record(model.get("pretrained_model_name_or_path"), "dict"):  # from_config
            fields |= model.get("pretrained_model_name_or_path").fields
        if not any(_native.describe_key(name)[1] == "model" for name in fields):
            fields["model"] = Field(UNKNOWN, model.unread or model.place)
        for name in ("gradient_checkpointing", "checkpointing_if_quantized", "cast_to", *ON_MODEL.values()):
            fields.pop(name, None)
        if "device_map" in fields:
            fields["device_map"] = _device_map(fields["device_map"])
        if model.get("dtype") == LeftToCommand("dtype"):
            self.add({"dtype": Field("float32", model.fields["dtype"].place)}, "the default of TRL's ModelConfig")
        self._read_model_class(model)
        self._add_adapter(fields.pop("peft_config", None), certain=model.get("peft_in_script") is True)
        self._add_quantization(fields.pop("quantization_config", None))
        self.add(_known_settings(fields) | {"model_in_script": Field(True, model.place)})
        for name in sorted(fields.keys() - _known_settings(fields).keys()):
            follows_resizing = name == "vocab_size" and isinstance(fields[name].value, GrownSize)
            if not name.endswith(_HARMLESS_IN_CONFIG) and not (
                follows_resizing and "resize_token_embeddings" in fields
            ):
                self.not_counted(fields[name].place, f"the model's `{name}`")
        if "cast_to" in model.fields:
            self.add({"dtype": model.fields["cast_to"]})
            self.not_counted(model.fields["cast_to"].place, "the model as loaded, before this cast,")
        if model.unread:
            self.unread(model.unread, "model's dtype, quantization and attention")

    def _read_model_class(self, model: Record) -> None:
        name, place = model.class_name, model.place
        if name in unsloth.LOADERS:
            return
        if name.startswith("AutoPeft") and name.endswith(("Model", *_GENERATING_CLASSES)):
            self.add({"peft_in_script": Field(True, place)})
            self._add_adapter(Field(UNKNOWN, place), certain=True)
        elif name.startswith("AutoLiger"):
            self.add({"use_liger_kernel": Field(True, place)})
        elif name and not name.endswith(_GENERATING_CLASSES):
            trainer = self._seen.last("trainer")
            if not trainer and (way := foreign.way_of_training(self._seen)) and "loop" not in way[1]:
                _refuse(way[0], "trainer", way[1])
            if not (name.endswith("SequenceClassification") and trainer and trainer.class_name == "RewardTrainer"):
                _refuse(place, "model", name, "; memplan knows causal language models")

    def _add_adapter(self, part: Field | None, certain: bool = False) -> None:
        if part is None or part.value is None or isinstance(part.value, LeftToCommand):
            return
        if isinstance(part.value, Instance) and re.fullmatch(
            r"(?!Lora|Peft)\w+Config", part.value.path
        ):  # by `import *`
            _refuse(part.place, "peft_config", f"{part.value.path}: an adapter other than LoRA")
        if not is_record(part.value, "peft"):
            for key in ([] if certain else ["use_peft"]) + ["lora_r", "lora_target_modules"]:
                self.unresolved(key, part.place)
        elif part.value.doubtful:
            # Key by key, since a whole `peft_config` would turn the adapters on.
            defaults = {"r": Field(8, part.value.place), "lora_dropout": Field(0.0, part.value.place)}
            self.add({f"peft_config.{name}": inner for name, inner in (defaults | part.value.fields).items()})
            self.unresolved("use_peft", part.place)
        else:
            self.add({"peft_config": Field(part.value, part.value.place)})
        for name, inner in part.value.fields.items() if is_record(part.value, "peft") else ():
            # A key that is newer than memplan most likely turns on another variant of LoRA.
            if (
                _native.describe_key(f"peft_config.{name}".encode(errors="replace").decode())[0] == "unknown"
                and truth(inner.value) is not False
            ):
                self.not_counted(inner.place, f"the adapter's `{name}`")

    def _add_quantization(self, part: Field | None) -> None:
        if part is None or part.value is None or isinstance(part.value, LeftToCommand):
            return
        if not is_record(part.value, "quantization", "dict"):
            self.unresolved("load_in_4bit", part.place)
            return
        config: Record = part.value
        if _only_dequantizes(config):
            self.add({"dequantize": Field(UNKNOWN, part.place)} if config.doubtful else config.fields)
            return
        # The defaults are spelled out so that they still apply if a later flag turns 4-bit loading on.
        if truth(config.get("load_in_4bit")) is not False:
            defaults = {"bnb_4bit_compute_dtype": "float32", "bnb_4bit_quant_storage": "uint8"}
            self.add(
                {key: Field(value, config.place) for key, value in defaults.items()}, "BitsAndBytesConfig's default"
            )
        fields = dict(config.fields)
        for switch in ("load_in_4bit", "load_in_8bit"):
            if config.doubtful and truth(config.get(switch)) is not False:
                fields[switch] = Field(UNKNOWN, part.place)
        self.add(fields)
        if config.unread:
            self.unread(config.unread, "quantization's settings")

    def _add_with_loading(self, fields: dict[str, Field]) -> None:
        """Adds the fields, and unpacks `model_init_kwargs`, which tells TRL how to load the model."""
        loading = fields.get("model_init_kwargs")
        if loading and is_record(loading.value, "dict") and not loading.value.doubtful:
            inner = dict(loading.value.fields)
            self._add_quantization(inner.pop("quantization_config", None))
            self.add(inner | ({"device_map": _device_map(inner["device_map"])} if "device_map" in inner else {}))
            if loading.value.unread:
                self.unread(loading.value.unread, "model's dtype, quantization and attention")
            fields = {name: part for name, part in fields.items() if part is not loading}
        self.add(fields)

    def _read_arguments(self, arguments: Record, has_adapters: bool) -> None:
        fields = dict(arguments.fields) if arguments.kind == "arguments" else _known_settings(arguments.fields)
        if has_adapters and arguments.kind != "arguments":  # a subclass's fields count only where they reach a config
            fields = {name: part for name, part in fields.items() if "lora" not in _native.describe_key(name)[1]}
        if _is_opposite(fields.get("fp16"), fields.get("bf16")):
            # `bf16` overrides this, so the user need give only that one flag.
            self.add({"mixed_precision": Field("fp16", fields.pop("fp16").place)}, "the script's, unless `bf16` is on")
        if isinstance(arguments.get("resume_from_checkpoint"), Unknown):
            del fields["resume_from_checkpoint"]  # Trainer reads only the one that `train` is given
        self._add_with_loading(fields)
        if arguments.unread:
            self.unread(arguments.unread, "training arguments")

    def _read_trainer(self, trainer: Record, model: Record | None) -> None:
        place = trainer.place
        self.add({"trainer": Field(TRAINERS.get(trainer.class_name, UNKNOWN), place)})
        fields = {name: part for name, part in trainer.fields.items() if name not in _TRAINER_OBJECTS}
        self._add_with_loading({name: part for name, part in fields.items() if name not in _OTHER_ARGUMENTS})
        self._add_quantization(trainer.fields.get("quantization_config"))
        self._add_adapter(trainer.fields.get("peft_config"))
        if model and model.get("peft_in_script") is True and is_record(trainer.get("peft_config"), "peft"):
            self.add({"passes_peft_config": Field(True, trainer.fields["peft_config"].place)})
        if trainer.get("compute_metrics") is not None:
            self.add({"compute_metrics": Field(True, trainer.fields["compute_metrics"].place)})
        for name in ("optimizers", "optimizer_cls_and_kwargs"):
            if trainer.get(name) not in (None, [None, None]):
                self.unresolved("optim", trainer.fields[name].place)
        if TRAINERS.get(trainer.class_name) in GENERATING and truth(trainer.get("tools")) is not False:
            raise UnsupportedError(
                f"{trainer.fields['tools'].place}: `tools`: generating in several turns is not modelled"
            )
        if trainer.get("compute_loss_func") is not None:
            self.not_counted(trainer.fields["compute_loss_func"].place, "a loss function of the script's own")
        if is_record(collator := trainer.get("data_collator"), "collator"):
            self.add({key: part for key, part in collator.fields.items() if key == "pad_to_multiple_of"})
            if collator.class_name == "DataCollatorWithFlattening":
                self.add({"padding_free": Field(True, collator.place)})
        if trainer.unread:
            self.unread(trainer.unread, "trainer's arguments")

    def _read_without_trainer(self, script: Path, model: Record | None, arguments: Record | None) -> None:
        if model is None:
            self._add_quantization(self._latest("quantization"))
        if model is None or "peft_config" not in model.fields:
            self._add_adapter(self._latest("peft"))
        if arguments and (trainer := CONFIGS.get(arguments.class_name)):
            self.add({"trainer": Field(trainer, arguments.place)}, f"that of the {arguments.class_name}")
        message = f"{script.name}: no Trainer was found, so the estimate is for one with the settings that were read"
        self.notice("script-no-trainer", message, "trainer")

    def _latest(self, kind: str) -> Field | None:
        record = self._seen.last(kind)
        return Field(record, record.place) if record else None

    def _read_checkpointing(self, model: Record, trainer: Record | None) -> None:
        """Trainer turns checkpointing on if its arguments ask, but never off."""
        part = model.fields.get("gradient_checkpointing")
        if part is None and "checkpointing_if_quantized" in model.fields:
            part = model.fields["checkpointing_if_quantized"]
            quantized = [truth(model.get(key)) for key in ("quantization_config", "load_in_4bit", "load_in_8bit")]
            if _only_dequantizes(model.get("quantization_config")):
                quantized = []
            if True not in quantized:
                part = Field(UNKNOWN, part.place) if None in quantized or model.unread else None
        if part and part.value is not False:
            self.add({"gradient_checkpointing": part})
        read_options(self, model, self.arguments, trainer, enabled=bool(part and part.value is not False))
