"""Measures LLaMA-Factory's v1 trainer, whose loop is its own and has none of Trainer's callbacks."""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .ranks import replace
from .recorder import Recorder
from .rows import Json


def v1_data(case: Json, folder: Path, rows: int) -> Json:
    def message(role: str, text: str) -> Json:
        return {"role": role, "content": [{"type": "text", "value": text}], "loss_weight": float(role != "user")}

    row = {"messages": [message("user", "a"), message("assistant", "b " * case["job"]["cutoff_len"])]}
    (folder / "rows.json").write_text(json.dumps([row] * rows))
    return {"train_dataset": str(folder / "rows.json")}


def close_after(recorder: Recorder, owner: Any, method: str, phase: str) -> None:
    original = getattr(owner, method)

    def closing(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        recorder.close(phase)
        return result

    replace(owner, method, closing)


def record_v1_training(finish: Callable[[Callable[[Recorder], Any]], None]) -> None:
    """Its constructor, which shards the model, goes on to train and save. `finish` measures that, and exits."""
    trainer_class = importlib.import_module("llamafactory.v1.core.base_trainer").BaseTrainer
    construct = trainer_class.__init__

    def measured(trainer: Any, **arguments: Any) -> None:
        def run(recorder: Recorder) -> Any:
            recorder.close("load")
            construct(trainer, **arguments)
            recorder.close("prepare")
            close_after(recorder, trainer, "compute_loss", "forward")
            close_after(recorder, trainer._deepspeed_engine or torch.Tensor, "backward", "backward")
            close_after(recorder, trainer.callback_handler, "on_step_end", "optimizer")
            trainer.fit()
            trainer.save_model()
            recorder.close("save")
            trainer.model_wrapped = trainer.deepspeed = trainer.model  # Trainer's names for it
            return trainer

        finish(run)

    replace(trainer_class, "__init__", measured)
    if torch.distributed.is_initialized():
        interface = importlib.import_module("llamafactory.v1.accelerator.interface")
        replace(interface, "init_process_group", lambda **_: None)
