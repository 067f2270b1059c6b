"""The `optim` setting that goes with a live optimizer."""

from __future__ import annotations

from typing import Any

_TORCHAO_BLOCK = 256  # the size that Trainer asks for
_BITSANDBYTES = {
    ("adam", 8, False): "adamw_bnb_8bit",
    ("adam", 8, True): "paged_adamw_8bit",
    ("adam", 32, True): "paged_adamw_32bit",
    ("lion", 8, False): "lion_8bit",
    ("lion", 32, False): "lion_32bit",
    ("lion", 8, True): "paged_lion_8bit",
    ("lion", 32, True): "paged_lion_32bit",
    ("rmsprop", 8, False): "rmsprop_bnb_8bit",
    ("rmsprop", 32, False): "rmsprop_bnb_32bit",
}


def unwrapped(optimizer: Any) -> Any:
    """The optimizer inside accelerate's wrappers."""
    while type(optimizer).__module__.startswith("accelerate.") and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def describe_optimizer(optimizer: Any) -> dict[str, Any] | None:
    """The settings that describe the optimizer, or None if it is not modelled."""

    def any_group(option: str) -> Any:
        return next((group[option] for group in optimizer.param_groups if group.get(option)), None)

    match type(optimizer).__module__.partition(".")[0], type(optimizer).__name__:
        case "torch", "Adam" | "AdamW" if not any_group("amsgrad"):
            return {"optim": "adamw_torch_fused" if any_group("fused") else "adamw_torch"}
        case "torch", "SGD" | "RMSprop" | "Adagrad" as name:
            state = [f"{option}={value}" for option in ("momentum", "centered") if (value := any_group(option))]
            return {"optim": name.lower(), "optim_args": ",".join(state) or None}
        case "transformers", "AdamW":
            return {"optim": "adamw_hf"}
        case "transformers", "Adafactor" if not any_group("beta1"):
            return {"optim": "adafactor"}
        case "torchao", "AdamW8bit" | "Adam8bit" | "AdamW4bit" | "Adam4bit" as name if not any_group("amsgrad"):
            blocks = None if optimizer.block_size == _TORCHAO_BLOCK else f"block_size={optimizer.block_size}"
            return {"optim": f"adamw_torch_{name[-4:]}", "optim_args": blocks}
        case "schedulefree", "AdamWScheduleFree" | "RAdamScheduleFree" | "SGDScheduleFree" as name:
            return {"optim": f"schedule_free_{name.removesuffix('ScheduleFree').lower()}"}
        case "axolotl", "Muon" | "DistMuon":
            return {"optim": "muon"}
        case "llamafactory", "Muon":
            return {"use_muon": True}
        case "adam_mini", "Adam_mini":
            return {"use_adam_mini": True}
        case "bitsandbytes", _:
            optim = _BITSANDBYTES.get((optimizer.optimizer_name, optimizer.args.optim_bits, optimizer.is_paged))
            return {"optim": optim} if optim else None
    return None
