"""The request that describes a Trainer's job, from its arguments, its model and the process's environment."""

from __future__ import annotations

import os
import traceback
from typing import Any

from . import _native
from ._optional import require
from ._request import add_source, to_json
from ._versions import new_request

torch = require("torch", "MemplanCallback")

_DEEPSPEED_ENVIRONMENT = {
    "ACCELERATE_DEEPSPEED_CONFIG_FILE": "deepspeed_config_file",
    "ACCELERATE_DEEPSPEED_ZERO_STAGE": "zero_stage",
    "ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE": "offload_optimizer_device",
    "ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE": "offload_param_device",
    "ACCELERATE_DEEPSPEED_ZERO3_INIT": "zero3_init_flag",
    "ACCELERATE_DEEPSPEED_ZERO3_SAVE_16BIT_MODEL": "zero3_save_16bit_model",
}


def describe_model(model: Any) -> dict[str, Any]:
    """How the model was loaded and prepared. It is best asked before sharding changes the parameters' dtypes."""
    while hasattr(model, "module") and not hasattr(model, "config"):
        model = model.module
    config = model.config.to_dict()
    weights = model.get_input_embeddings().weight.dtype
    settings: dict[str, Any] = {"model": config, "dtype": weights, "model_in_script": True}
    settings["attn_implementation"] = getattr(model.config, "_attn_implementation", None)
    config.pop("distributed_config", None)
    if split := getattr(model.config, "distributed_config", None):
        settings["distributed_config"] = split

    quantizer = getattr(model, "hf_quantizer", None)
    if config.get("quantization_config"):
        if not getattr(quantizer, "pre_quantized", False):
            settings["quantization_config"] = config.pop("quantization_config")
        loaded = str(config.get("dtype") or config.get("torch_dtype"))
        if weights == torch.float32 and loaded.endswith("float16"):
            settings |= {"dtype": loaded, "prepare_model_for_kbit_training": True}

    adapters = getattr(model, "peft_config", None)
    if adapters:
        settings["peft_config"] = next(iter(adapters.values()))
        trained = next((parameter for parameter in model.parameters() if parameter.requires_grad), None)
        # The adapters already exist, so the estimate must not have the trainer prepare the model again.
        settings["peft_in_script"] = True
        settings["autocast_adapter_dtype"] = trained is None or trained.dtype == torch.float32
        settings |= _adapted_modules(model)
    elif not all(parameter.requires_grad for parameter in model.parameters()):
        settings["trainable_modules"] = [name for name, tensor in model.named_parameters() if tensor.requires_grad]

    if getattr(model, "is_gradient_checkpointing", False):
        settings["gradient_checkpointing"] = True
    if model.get_input_embeddings()._forward_hooks:
        settings["enable_input_require_grads"] = True
    cards = {str(device) for device in (getattr(model, "hf_device_map", None) or {}).values()}
    if cards:
        settings["device_map"] = "auto" if len(cards) > 1 else "cpu" if cards == {"cpu"} else "cuda"
    return settings


def _adapted_modules(model: Any) -> dict[str, Any]:
    """The names of the modules that got adapters. PEFT may have spelt its list out as hundreds of paths."""
    paths = [
        name for name, module in model.named_modules() if hasattr(module, "lora_A") and hasattr(module, "base_layer")
    ]
    config = next(iter(model.peft_config.values()))
    if not paths or getattr(config, "target_parameters", None) or isinstance(config.target_modules, str):
        return {}
    return {"lora_target_modules": sorted({path.rpartition(".")[2] for path in paths})}


def _host_memory() -> int:
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            with open(path) as limit:
                return min(total, int(limit.read()))
        except (OSError, ValueError):
            continue
    return total


def describe_launch(arguments: Any) -> dict[str, Any]:
    environment = {key: value for key, value in os.environ.items() if _bears_on_memory(key)}
    settings: dict[str, Any] = {"env": environment, "host_memory": _host_memory()}
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        ranks = arguments.world_size
        settings |= {"launcher": "torchrun", "num_processes": ranks}
        settings["num_machines"] = max(ranks // int(os.environ.get("LOCAL_WORLD_SIZE", ranks)), 1)
    else:
        settings |= {"launcher": "none", "visible_gpus": max(arguments.n_gpu, 1)}
    if os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true" and not arguments.deepspeed:
        given = {key: os.environ[name] for name, key in _DEEPSPEED_ENVIRONMENT.items() if name in os.environ}
        settings |= {"launcher": "accelerate", "distributed_type": "DEEPSPEED", "deepspeed_config": given}
    return settings


def _bears_on_memory(variable: str) -> bool:
    # The cards that a process sees are counted by Trainer, and a scheduler may show each rank only its own.
    return (
        variable != "CUDA_VISIBLE_DEVICES"
        and variable.isidentifier()
        and (_native.describe_key(f"env.{variable}")[0] in ("setting", "refused"))
    )


def calling_trainer(arguments: Any) -> Any:
    """The trainer that is calling a callback, which is not told of it, or of its evaluation sets."""
    owners: Any = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    return next((each for each in owners if hasattr(each, "eval_dataset") and each.args is arguments), None)


def evaluates(arguments: Any) -> bool:
    return bool(arguments.do_eval or getattr(arguments, "eval_on_start", False))


def cuts_rows(arguments: Any) -> bool:
    options = getattr(arguments, "dataset_kwargs", None) or {}
    return getattr(arguments, "max_length", None) is not None and not options.get("skip_prepare_dataset")


def library_collator(loader: Any) -> Any:
    """The loader's collator if it is from transformers or TRL. Any other may make rows of any length."""
    collator = getattr(loader, "collate_fn", None)
    collator = getattr(collator, "data_collator", collator)  # Trainer wraps it to drop columns
    return collator if getattr(collator, "__module__", "").startswith(("transformers.", "trl.")) else None


def images_per_row(model: Any, loader: Any) -> str | None:
    """What the data's columns and the collator tell of images, without reading a row. None for text only."""
    if getattr(getattr(model, "config", None), "vision_config", None) is None:
        return None
    columns = set(getattr(getattr(loader, "dataset", None), "column_names", None) or ())
    collator = library_collator(loader)
    if "Vision" in type(collator).__name__ or columns & {"image", "images", "pixel_values"}:
        return "some"
    return None if collator is not None and columns else "unknown"


def padded_length(collator: Any) -> int:
    """The fixed length to which the collator pads every batch, or 0 if it has none."""
    if getattr(collator, "padding", None) != "max_length":
        return 0
    return int(collator.max_length or collator.tokenizer.model_max_length)


def trained_parameters(model: Any) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def trainer_request(arguments: Any, model: dict[str, Any], hardware: dict[str, Any]) -> _native.Request:
    request = new_request()
    add_source(request, arguments, "arguments")
    model = dict(model)
    targets = {key: model.pop(key) for key in ["lora_target_modules"] if key in model}
    for source, settings in (("model", model), ("model", targets), ("process", describe_launch(arguments) | hardware)):
        request.add_arguments(to_json(settings, source), source)
    return request
