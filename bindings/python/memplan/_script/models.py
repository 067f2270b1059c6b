"""Handles the calls that load a model or change one."""

from __future__ import annotations

import ast
import re
from typing import Any

from . import casts, checkpointing, tokenizers, unsloth
from .observed import Observed
from .run import Run
from .values import UNKNOWN, Call, Field, Function, Place, Record, Symbol

MODEL_CLASS = re.compile(r"Auto(Peft)?Model|AutoLigerKernel|Fast\w*Model$|\w+For[A-Z]|\w+LMHeadModel$")

_HOOKED = "enable_input_require_grads"
_CHECKPOINTING_SWITCHES = (
    "gradient_checkpointing_enable", "gradient_checkpointing_disable", "activation_checkpointing_enable",
    "activation_checkpointing_disable",
)  # fmt: skip
_LIGER_SWITCHES = {
    name: f"liger_kernel_config.{name}"
    for name in ("rope", "rms_norm", "swiglu", "geglu", "cross_entropy", "fused_linear_cross_entropy")
}
_CUT_SWITCHES = {"accum_c_fp32": "cut_cross_entropy_accum_c_fp32"}
_DROPS_HEAD = re.compile(r"(remove|discard)\('lm_head'\)|'lm_head' not in|!= 'lm_head'")


def finds_linear_layers(function: Function) -> bool:
    """Whether it is QLoRA's `find_all_linear_names`, which scripts copy under many names."""
    if not any(isinstance(node, ast.Attribute) and node.attr == "named_modules" for node in ast.walk(function.node)):
        return False
    code = ast.unparse(function.node)
    finds_others = re.search(r"Embedding|Conv|embed_tokens|(add|append)\('", code)
    return "isinstance(" in code and "Linear" in code and bool(_DROPS_HEAD.search(code)) and not finds_others


class Models:
    def __init__(self, seen: Observed) -> None:
        self._seen = seen

    def load(self, run: Run, class_name: str, call: Call) -> Any:
        model: Any = next(iter(call.values()), None)
        if class_name.startswith("PeftModel"):
            model = self._model_or_stand_in(run, call.keyword("model", model), call.place)
            run.store(model, "peft_in_script", True, call.place)
            run.store(model, "peft_config", UNKNOWN, call.place)
            return model
        if class_name.endswith("Config"):
            return run.new_record("dict", call, "pretrained_model_name_or_path")
        if not MODEL_CLASS.match(class_name):
            return UNKNOWN
        if unsloth.is_loader(class_name):
            return unsloth.load(run, self._seen, class_name, call)
        return self._seen.make(run, "model", class_name, call, "pretrained_model_name_or_path")

    def _model_or_stand_in(self, run: Run, model: Any, place: Place) -> Record:
        if isinstance(model, Record) and model.kind == "model":
            return model
        return self._seen.make(run, "model", "", Call(place, [], {}, unread=place))  # code that is not read loaded it

    def _patch_kernels(self, run: Run, call: Call, key: str, switches: dict[str, str]) -> Any:
        self._seen.set(run, key, UNKNOWN if run.doubt_since or call.unread else True, call.place)
        for name in switches.keys() & call.keywords.keys():
            self._seen.set(run, switches[name], call.keyword(name), call.place)
        return next((value for value in call.values() if isinstance(value, Record) and value.kind == "model"), None)

    def call(self, run: Run, callee: Symbol, call: Call) -> Any:
        place = call.place
        if (result := unsloth.call(run, self._seen, callee, call)) is not UNKNOWN:
            return result
        if callee.name.startswith("apply_liger_kernel_to"):
            return self._patch_kernels(run, call, "use_liger_kernel", _LIGER_SWITCHES)
        if callee.name == "cce_patch" and call.keywords.keys() <= _CUT_SWITCHES.keys():  # any other may take more
            return self._patch_kernels(run, call, "cut_cross_entropy", _CUT_SWITCHES)
        if callee.name in ("setup_chat_format", "clone_chat_template"):
            given = call.named("model", "tokenizer", "format", "resize_to_multiple_of")
            model, tokenizer = (given[key].value if key in given else UNKNOWN for key in ("model", "tokenizer"))
            model = self._model_or_stand_in(run, model, place)
            self._resize(run, model, tokenizers.size(tokenizer), given.get("resize_to_multiple_of"), place)
            return [model, tokenizer, UNKNOWN]
        if callee.name in ("prepare_model_for_kbit_training", "prepare_model_for_int8_training"):
            given = call.named("model", "use_gradient_checkpointing", "gradient_checkpointing_kwargs")
            changes = {"prepare_model_for_kbit_training": Field(True, place)}
            changes["checkpointing_if_quantized"] = given.get("use_gradient_checkpointing", Field(True, place))
            for key in given.keys() & {"gradient_checkpointing_kwargs", "activation_checkpointing_kwargs"}:
                changes["gradient_checkpointing_kwargs"] = given[key]
        elif callee.name == "get_peft_model":
            given = call.named("model", "peft_config")
            changes = {"peft_in_script": Field(True, place), "peft_config": Field(UNKNOWN, place)}
            changes |= {key: given[key] for key in ("peft_config", "autocast_adapter_dtype") if key in given}
        elif callee.path == "torch.compile":
            given, changes = call.named("model"), {"torch_compile": Field(True, place)}
        else:
            return UNKNOWN
        model = self._model_or_stand_in(run, given["model"].value if "model" in given else None, place)
        if callee.name == "get_peft_model" and model.get("gradient_checkpointing", False) is not False:
            model.fields[_HOOKED] = Field(True, place)  # PEFT does it for a model that is checkpointed already
        if "checkpointing_if_quantized" in changes and changes["checkpointing_if_quantized"].value is False:
            model.fields.setdefault(_HOOKED, Field(False, place))
        if "checkpointing_if_quantized" in changes:
            checkpointing.prepare_for_kbit(run, model, call)
        for key, change in changes.items():
            run.store(model, key, *change)
        return model

    def call_method(self, run: Run, model: Record, name: str, call: Call) -> Any:
        if name in _CHECKPOINTING_SWITCHES:
            checkpointing.switch(run, model, name, call)
        elif name == "enable_input_require_grads":
            model.fields[_HOOKED] = Field(True, call.place)  # scripts guard it with `hasattr`, which holds
        elif name == "add_adapter" and call.positional:
            model.fields[_HOOKED] = Field(True, call.place)  # transformers does it for adapters of its own
            run.store(model, "peft_in_script", True, call.place)
            run.store(model, "peft_config", *call.positional[-1])
        elif name == "resize_token_embeddings":
            given = call.named("new_num_tokens", "pad_to_multiple_of", "mean_resizing")
            size = given["new_num_tokens"].value if "new_num_tokens" in given and not call.unread else UNKNOWN
            self._resize(run, model, size, given.get("pad_to_multiple_of"), call.place)
            if "mean_resizing" in given:
                model.fields["mean_resizing"] = given["mean_resizing"]
            return UNKNOWN
        elif name == "compile":
            run.store(model, "torch_compile", True, call.place)
        elif name == "load_adapter":
            run.store(model, "peft_in_script", True, call.place)
            run.store(model, "peft_config", UNKNOWN, call.place)
        elif dtype := casts.dtype_of(name, call):
            run.store(model, "cast_to", dtype, call.place)
        elif name not in ("to", "cuda", "train", "eval", "requires_grad_"):
            return UNKNOWN
        return model

    def _resize(self, run: Run, model: Record, size: Any, rounding: Field | None, place: Place) -> None:
        multiple = rounding.value if rounding and rounding.value else 1
        name = tokenizers.checkpoint_of(model)
        if type(size) is int and type(multiple) is int:
            size += -size % multiple
        elif name is not None and size == tokenizers.GrownSize(name) and tokenizers.is_few(multiple):
            size = "grow"
            model.fields.setdefault("resize_token_embeddings", Field(size, place))  # even in an uncertain branch
        else:
            size = UNKNOWN
        run.store(model, "resize_token_embeddings", size, place)
