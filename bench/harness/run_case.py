"""Runs one case in this process and measures it. This is the exact definition of a measured row."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .checkpoint import zero_checkpoint
from .generating import watch_generation
from .keys import NO_CUDNN_ATTENTION
from .predictions import STACK
from .ranks import is_distributed, join_process_group
from .recorder import Recorder
from .rows import Json, first_import, generates, has_images, measured_config, uses_deepspeed
from .tracing import Tracer
from .trainers import build_trainer, evaluation_rows


def bytes_outside_allocator() -> int | None:
    import pynvml

    pynvml.nvmlInit()
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    used = next((process.usedGpuMemory for process in processes if process.pid == os.getpid()), None)
    return int(used - torch.cuda.memory_reserved()) if used else None


def installed_versions(case: Json) -> dict[str, str]:
    versions = {}
    for name in filter(None, [*STACK, first_import(case)]):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name).partition("+")[0]
    return versions


def set_up_allocator(case: Json) -> None:
    if options := case["job"].get("pytorch_cuda_alloc_conf"):
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = options
        torch._C._accelerator_setAllocatorSettings(options)
    if "allocator_limit" in case:
        torch.cuda.set_per_process_memory_fraction(case["allocator_limit"] / torch.cuda.mem_get_info()[1])


def set_up_attention(case: Json) -> None:
    """Has the variable's effect whenever it is called, where PyTorch reads the variable itself only once."""
    deprioritized = str(case["job"].get("env", {}).get(NO_CUDNN_ATTENTION, "0")) == "1"
    torch.backends.cuda.enable_cudnn_sdp(not deprioritized)


def run_job(case: Json, checkpoint: Path, scratch: Path, recorder: Recorder) -> Any:
    job = case["job"]
    if is_distributed(job):
        join_process_group(case, scratch)
    output = scratch.parent / f"output-{case['output']}" if "output" in case else scratch / "output"
    trainer = build_trainer(case, checkpoint, output)
    recorder.close("load")
    recorder.watch(trainer)
    if generates(job):
        watch_generation(recorder, trainer)
    trainer.train(resume_from_checkpoint=job.get("resume_from_checkpoint"))
    if job.get("load_best_model_at_end"):
        recorder.close("save")
    if "per_device_eval_batch_size" in job and "every" not in case:
        trainer.evaluate(evaluation_rows(trainer, job))
        recorder.close("evaluate")
    if case.get("gather_state_dict"):
        trainer.accelerator.get_state_dict(trainer.deepspeed if uses_deepspeed(case) else trainer.model)
        recorder.close("save")
    return trainer


def loads_tower(case: Json, models: Path) -> bool:
    return has_images(case["job"]) or (
        first_import(case) == "unsloth" and "vision_config" in measured_config(case, models)
    )


def run_case(case: Json, models: Path, traces: Path, scratch: Path) -> Json:
    def run(recorder: Recorder) -> Any:
        set_up_allocator(case)
        set_up_attention(case)
        checkpoint = zero_checkpoint(measured_config(case, models), scratch.parent, loads_tower(case, models))
        if case.get("trace"):
            recorder.tracer = Tracer()
        return run_job(case, checkpoint, scratch, recorder)

    return measure(case, traces, run)


def measure(case: Json, traces: Path, run: Callable[[Recorder], Any], recorder: Recorder | None = None) -> Json:
    """`run` trains, and returns its trainer."""
    recorder = recorder or Recorder()
    measured: Json = {"outcome": "ran", "phases": recorder.phases}
    try:
        trainer = run(recorder)
        measured.update(wrapper=type(trainer.model_wrapped).__name__, batch=recorder.batch)
        if uses_deepspeed(case) and trainer.deepspeed.skipped_steps:
            measured.update(outcome="invalid", error="DeepSpeed met an overflow and skipped an optimizer step")
        if recorder.tracer:
            recorder.tracer.write(traces / f"{case['id']}.csv.gz")
        measured["outside_allocator"] = bytes_outside_allocator()
        if recorder.workers_peak:
            measured["workers_private_peak"] = recorder.workers_peak
        measured["host_pinned_peak"] = torch.cuda.host_memory_stats().get("allocated_bytes.peak")
    except Exception as error:  # however the job fails, that is its result
        traceback.print_exc()
        measured["outcome"] = "out_of_memory" if "out of memory" in str(error) else "crashed"
        measured["error"] = f"{type(error).__name__}: {error}"[:600]
    if torch.cuda.is_initialized():
        measured["gpu"] = torch.cuda.get_device_name()
        measured["allocator_retries"] = torch.cuda.memory_stats().get("num_alloc_retries", 0)
    if "lengths" in case:
        measured["batch_widths"] = recorder.widths
        measured["steps_done"] = sum(phase["phase"] == "optimizer" for phase in recorder.phases)
    measured["versions"] = installed_versions(case)
    if any(measured["versions"].get(name, version) != version for name, version in case.get("versions", {}).items()):
        measured.update(outcome="invalid", error=f"the case is for other versions than {measured['versions']}")
    return measured
