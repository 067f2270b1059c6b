"""Notes what a script does that changes memory, and that no setting describes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any

from .._trainers import TRAINERS
from .observed import Observed
from .run import Run
from .values import UNKNOWN, Call, Function, Place, Record, is_record

_GRAD_SWITCHES = ("requires_grad_", "set_requires_grad")
_SDPA_SWITCHES = ("enable_flash_sdp", "enable_mem_efficient_sdp", "enable_cudnn_sdp")
_GENERATING = "generating text during training"
_KERNELS = "this choice of SDPA's kernels"
_NOT_COUNTED = {
    "FullyShardedDataParallel": "wrapping the model by hand",
    "fully_shard": "wrapping the model by hand",
    "DistributedDataParallel": "wrapping the model by hand",
    "FullyShardedDataParallelPlugin": "an FSDP plugin made in code (give its keys in `fsdp_config`)",
    "DeepSpeedPlugin": "a DeepSpeed plugin made in code (give its keys in `deepspeed`)",
    **dict.fromkeys(("LLM", "SentenceTransformer", "CrossEncoder"), "a further model"),
    **dict.fromkeys(("LogCompletionsCallback", "WinRateCallback"), _GENERATING),
    **dict.fromkeys(("sdp_kernel", "sdpa_kernel"), _KERNELS),
    "compute_loss": "a trainer's own compute_loss",
    "training_step": "a trainer's own training_step",
    "create_optimizer": "a trainer's own create_optimizer",
    **dict.fromkeys(("inject_adapter_in_model", "quantize_", "convert_to_float8_training"), "this change to the model"),
}
_OF_THE_STEP = re.compile(r"loss|forward|logps|_step$|optimizer|generate|training_loop|get_train_dataloader|wrap_model")


def note_name(seen: Observed, name: str, place: Place) -> None:
    if name in _NOT_COUNTED:
        seen.not_counted[_NOT_COUNTED[name]] = place


def note_override(seen: Observed, name: str, place: Place) -> None:
    """A method of the script's subclass of a trainer."""
    if isinstance(place.node, ast.FunctionDef) and _OF_THE_STEP.search(name):
        seen.not_counted[f"a trainer's own {name}"] = place


def note_call(seen: Observed, name: str, call: Call) -> None:
    note_name(seen, name, call.place)
    if name in _GRAD_SWITCHES:
        note_gradients(seen, call.keyword("requires_grad", [True, *call.values()][-1]), call.place)
    elif name in _SDPA_SWITCHES and call.keyword("enabled", next(iter(call.values()), UNKNOWN)) is not True:
        seen.not_counted[_KERNELS] = call.place
    elif name == "pipeline":
        model = call.named("task", "model").get("model")
        if not (model and is_record(model.value, "model")):
            seen.not_counted["a further model"] = call.place


def note_gradients(seen: Observed, value: Any, place: Place) -> None:
    if seen.may_have_adapters():
        seen.not_counted["this change to `requires_grad`, made after the adapters,"] = place
    elif value is not True:  # without adapters, everything is taken as trained
        seen.freezing = place


def note_methods(run: Run, seen: Observed, cls: Record) -> None:
    """Scans all the methods of a library's subclass, since the library may call any of them during training."""
    is_in_training = cls.class_name in TRAINERS or cls.class_name.endswith("Callback")
    for place in _reached(run, [part.value for part in cls.fields.values()]):
        match place.node:
            case ast.Attribute(_, name, use) if name in _GRAD_SWITCHES or (
                name == "requires_grad" and isinstance(use, ast.Store)
            ):
                seen.not_counted["a method's change to `requires_grad`"] = place
            case ast.Attribute(_, "generate") | ast.Name("pipeline") if is_in_training:
                seen.not_counted[_GENERATING] = place


def note_rewards(run: Run, seen: Observed, rewards: Any) -> None:
    """A reward function is never followed, and may load a model when it is first called."""
    for place in _reached(run, rewards if isinstance(rewards, list | tuple) else [rewards]):
        match place.node:
            case ast.Name(name) | ast.Attribute(_, name) if _loads_model(name):
                seen.not_counted["a further model"] = place


def _loads_model(name: str) -> bool:
    is_class = name.startswith("AutoModel") or name.endswith(("ForCausalLM", "ForSequenceClassification"))
    return is_class or name in ("pipeline", "LLM", "SentenceTransformer", "CrossEncoder")


def _reached(run: Run, values: Iterable[Any]) -> Iterator[Place]:
    """The code of the functions among these, and of the script's functions that they name."""
    functions = [value for value in values if isinstance(value, Function)]
    for function in functions:
        for node in ast.walk(function.node):
            run.tick()
            yield Place(function.source, node)
            named = function.scope.get(node.id) if isinstance(node, ast.Name) else None
            if isinstance(named, Function) and named not in functions:
                functions.append(named)
