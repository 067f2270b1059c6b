"""Divides a run into phases and keeps the allocator's peaks within each."""

from __future__ import annotations

import time
from typing import Any

import torch
import transformers

from .rows import Json
from .tracing import Tracer


class Recorder(transformers.TrainerCallback):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        self.phases: list[Json] = []
        self.batch: dict[str, list[int]] = {}
        self.tracer: Tracer | None = None

    def close(self, phase: str) -> None:
        stats = torch.cuda.memory_stats()
        self.phases.append({
            "phase": phase,
            "ended": time.time(),
            "peak_allocated": stats.get("allocated_bytes.all.peak", 0),
            "peak_requested": stats.get("requested_bytes.all.peak", 0),
            "peak_reserved": stats.get("reserved_bytes.all.peak", 0),
            "end_allocated": stats.get("allocated_bytes.all.current", 0),
        })  # fmt: skip
        if self.tracer:
            self.tracer.close(phase)
        torch.cuda.reset_peak_memory_stats()

    def watch(self, trainer: Any) -> None:
        trainer.add_callback(self)
        self.close_after(trainer, "compute_loss", "forward")
        self.close_after(trainer, "training_step", "backward")

    def close_after(self, trainer: Any, method: str, phase: str) -> None:
        original = getattr(trainer, method)

        def closing(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if not self.batch:
                self.batch = {key: list(value.shape) for key, value in inputs.items() if torch.is_tensor(value)}
            result = original(model, inputs, *args, **kwargs)
            if trainer.is_in_train:
                self.close(phase)
            return result

        setattr(trainer, method, closing)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.close("prepare")

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.close("optimizer")

    def on_save(self, *_: Any, **__: Any) -> None:
        self.close("save")
