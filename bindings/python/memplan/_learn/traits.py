"""What transformers, PEFT and Liger declare of a family, beside its code."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
import sys
from typing import Any

from transformers.models.auto import modeling_auto

from .configs import text_field
from .expressions import Expression
from .programs import decoder_call
from .symbols import NotLearnable
from .tracing import Trace
from .tree import kind_of

_LIGER_SWITCHES = {
    "fused_linear_cross_entropy": "linear_cross_entropy",
    "rope": "rotary",
    "swiglu": "gated_mlp",
    "geglu": "gated_mlp",
    "rms_norm": "norms",
}
_NUMBERS = {
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "max_positions": "max_position_embeddings",
    "attention_dropout": "attention_dropout",
    "use_cache": "use_cache",
    "active_experts": "num_experts_per_tok",
    "router_loss": "output_router_logits",
}


def _table(module: str, name: str) -> Any:
    """Empty if its library is not installed."""
    try:
        return getattr(importlib.import_module(module), name, {})
    except ImportError:
        return {}


def missing_libraries() -> dict[str, str]:
    missing = [name for name in ("peft", "liger_kernel") if importlib.util.find_spec(name) is None]
    return (
        {"note": f"Learned without {' and '.join(missing)}, so as a family that they do not know."} if missing else {}
    )


def numbers(trace: Trace) -> dict[str, Expression]:
    """For the checks and the plans, which know no modules."""
    named = {key: text_field(trace.config, field) for key, field in _NUMBERS.items()}
    return {
        key: name for key, name in named.items() if isinstance(trace.field(name), int | float) or name in trace.names
    }


def paths(trace: Trace) -> dict[str, Any]:
    tree, model = trace.tree, trace.tree.model
    root = next(frame for frame in trace.frames if frame.module is model)
    call = root.steps[decoder_call(root, tree)]
    head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
    if kind_of(head) != "linear" or kind_of(embedding) != "embedding":
        raise NotLearnable("it has no embedding, or no linear head")
    called = {tree.path[frame.module] for frame in trace.frames}
    stack = tree.path[tree.layers].rpartition(".")[0]
    # The last module that the layers' owner calls, or else the layers themselves.
    after = [tree.path[frame.module] for frame in trace.frames if tree.path[frame.module].rpartition(".")[0] == stack]
    towers = [
        path
        for module, path in tree.path.items()
        if model.config.get_text_config() is not model.config
        and path.count(".") < 2
        and list(module.parameters())
        and not any(each == path or each.startswith(f"{path}.") for each in called)
        and not path.startswith(f"{stack}.")
    ]
    return {
        "decoder": call.arguments[0][1],
        "decoder_takes": call.arguments[1][1],
        "embedding": tree.path[embedding],
        "layers": tree.path[tree.layers],
        "final_norm": after[-1],
        "head": tree.path[head],
        "towers": [path for path in towers if path.rpartition(".")[0] not in towers],
    }


def ties(trace: Trace, plain_model: Any) -> tuple[Expression, dict[str, str]]:
    """On which condition weights are tied, and for each the one that it is."""
    declared = {
        f"{path}.{target}".lstrip("."): f"{path}.{source}".lstrip(".")
        for path, module in plain_model.named_modules()
        if isinstance(getattr(module, "_tied_weights_keys", None), dict)
        for target, source in module._tied_weights_keys.items()
    }
    known = dict(plain_model.named_parameters(remove_duplicate=False))
    pairs = {target: source for target, source in declared.items() if target in known and source in known}
    return "tie_word_embeddings" if pairs else False, pairs


def _patterns_named(trace: Trace, names: Any) -> list[str]:
    weights = {f"{pattern}.{name}" for module, pattern in trace.tree.pattern.items() for name in module._parameters}
    return sorted(
        weight for weight in weights if any(re.search(name.replace("*", ".*"), weight) for name in names or ())
    )


def precisions(trace: Trace) -> dict[str, list[str]]:
    model = trace.tree.model
    return {
        "fp32_always": _patterns_named(trace, getattr(model, "_keep_in_fp32_modules_strict", None)),
        "fp32_under_fp16": _patterns_named(trace, model._keep_in_fp32_modules),
    }


def routers(traces: list[Trace]) -> dict[str, str]:
    """For each module whose logits the balancing loss reads, which of its results they are."""
    found = {}
    for trace in traces:
        tree = trace.tree
        if not hasattr(sys.modules[type(tree.model).__module__], "load_balancing_loss_func"):
            continue
        for owner in tree.pattern:
            recorder = (getattr(owner, "_can_record_outputs", None) or {}).get("router_logits")
            for each in [] if recorder is None else recorder if isinstance(recorder, list) else [recorder]:
                target, ending = getattr(each, "target_class", each), getattr(each, "layer_name", None) or ""
                for module, pattern in tree.pattern.items():
                    if isinstance(target, type) and isinstance(module, target) and ending in pattern:
                        found[pattern] = str(getattr(each, "index", 1))
    return found


def experts(model: Any) -> dict[str, Any]:
    """How checkpoints hold the experts, and whether PEFT knows them by the names that they have there."""
    conversions = importlib.import_module("transformers.conversion_mapping").get_model_conversion_mapping(model)
    sources = [
        [pattern.split(".")[-2] for pattern in each.source_patterns]
        for each in conversions
        if any(type(step).__name__ == "MergeModulelist" for step in getattr(each, "operations", ()))
    ]
    names = [name for group in sorted(sources, key=len, reverse=True) for name in group]
    patterns = _table("peft.utils.transformers_weight_conversion", "_MODEL_TO_CONVERSION_PATTERN")
    is_known = patterns.get(model.config.model_type) in ("mixtral", "qwen2_moe")
    return {"stored_as": names[:3], "peft_knows_old_names": is_known}


def liger(model_type: str) -> list[str]:
    patch = _table("liger_kernel.transformers.monkey_patch", "MODEL_TYPE_TO_APPLY_LIGER_FN").get(model_type)
    if patch is None:
        return []
    switches, source = inspect.signature(patch).parameters, inspect.getsource(patch)
    parts = [part for name, part in _LIGER_SWITCHES.items() if name in switches and switches[name].default is True]
    if "gated_mlp" in parts and "LigerExperts" in source:
        parts.append("experts")
    if "norms" in parts and "q_norm" in source:
        parts.append("late_head_norms")
    if "norms" in parts and "in_place=False" in source:
        parts += ["layer_norms_copy", "final_norm_copies"]
    return parts


def _rejected_by_peft(model: Any) -> list[str]:
    """The names of the layers on which PEFT raises, as it does in Mamba."""
    check = _table("peft.tuners.tuners_utils", "_check_lora_target_modules_mamba")
    rejected = []
    for name in sorted({path.rpartition(".")[2] for path, _ in model.named_modules()}) if check else ():
        try:
            check(_table("peft", "LoraConfig")(), model, name)
        except ValueError:
            rejected.append(name)
    return rejected


def declared(trace: Trace, plain_model: Any) -> dict[str, Any]:
    model, model_type = trace.tree.model, trace.config.model_type
    layer_class = type(trace.tree.layers[0]).__name__
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(model_type)
    targets = _table("peft.utils.constants", "TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING")
    return {
        "layer_class": layer_class,
        "other_layer_classes": sorted(set(plain_model._no_split_modules or ()) - {layer_class}),
        "sdpa": bool(model._supports_sdpa),
        "flash": bool(getattr(model, "_supports_flash_attn", False)),
        "checkpointing": bool(model.supports_gradient_checkpointing),
        "classifier": model_type in modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
        "auto_class_drops_towers": causal is not None and causal != type(model).__name__,
        "tensor_parallel_plan": bool(trace.config.get_text_config().base_model_tp_plan),
        "lora_targets": list(targets.get(model_type, ())),
        "lora_rejects": _rejected_by_peft(plain_model),
        "kernels": {"liger": parts} if (parts := liger(model_type)) else {},
    }
