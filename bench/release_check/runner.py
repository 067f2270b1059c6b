"""Runs in a stack's own environment: imports the libraries once, and forks for each rank of each case.

python -m bench.release_check.runner RESULTS [--python-lines] < cases.jsonl
"""

from __future__ import annotations

import contextlib
import gc
import json
import multiprocessing
import sys
import tempfile
import traceback
import types
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers

from ..harness.checkpoint import zero_checkpoint
from ..harness.dialects import TRL_PREFIXES, trl_classes
from ..harness.ranks import is_distributed, replace
from ..harness.recorder import Phases
from ..harness.rows import PROFILES, Json, has_images, measured_config
from ..harness.trainers import build_trainer, evaluation_rows
from .cpu_trace import CpuTrace, mapped_bytes
from .library_fields import library_fields
from .like_cuda import act_like_cuda, join_as_cards

MOST_SECONDS = 120


class TracedPhases(Phases):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.trace = CpuTrace("--python-lines" in sys.argv)
        self.mapped = 0

    def close(self, phase: str) -> None:
        self.trace.close(phase)
        if phase == "prepare":
            self.mapped = mapped_bytes()


def leave_the_file(*models: Any) -> None:
    """As the move to a card does. Weights in the file's pages may be unaligned, and one keeps all mapped."""
    for model in filter(None, models):
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()


def run_job(case: Json, rank: int, scratch: Path) -> Json:
    job = case["job"]
    checkpoint = zero_checkpoint(measured_config(case, PROFILES), scratch.parent, has_images(job))
    if is_distributed(job):
        join_as_cards(job, rank, scratch)
    phases = TracedPhases()
    trainer = build_trainer(case, checkpoint, scratch / "output")
    trainer.use_cpu_amp = False  # a second autocast, which transformers 4 opens only without a card
    if not is_distributed(job):
        leave_the_file(trainer.model, getattr(trainer, "ref_model", None))
    gc.collect()  # a copy of the model that `datasets` made to hash it
    phases.close("load")
    phases.watch(trainer)
    trainer.train()
    if "per_device_eval_batch_size" in job:
        trainer.evaluate(evaluation_rows(trainer, job))
        phases.close("evaluate")
    trace = phases.trace.rows({file.stat().st_size for file in checkpoint.glob("*.safetensors")})
    return {"outcome": "ran", "mapped": phases.mapped, "batch": phases.batch, "trace": trace}


def run_rank(case: Json, rank: int, folder: Path, result: Path) -> None:
    scratch = folder / str(rank)
    scratch.mkdir()
    try:
        found = run_job(case, rank, scratch)
    except Exception as error:  # however the job fails, that is its result
        found = {"outcome": "crashed", "error": f"{type(error).__name__}: {error}", "log": traceback.format_exc()}
    if rank == 0:
        result.write_text(json.dumps(found))


def run_case(case: Json, result: Path) -> None:
    fork: Any = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        count = case["job"].get("num_processes", 1)
        ranks = [fork.Process(target=run_rank, args=(case, rank, Path(folder), result)) for rank in range(count)]
        for process in ranks:
            process.start()
        ranks[0].join(MOST_SECONDS)
        for process in ranks:
            process.kill()
            process.join()
    if not result.exists():
        result.write_text(json.dumps({"outcome": "crashed", "error": "it hung, or its process died", "log": ""}))


def main() -> None:
    results = Path(sys.argv[1])
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    replace(torch, "hip", types.SimpleNamespace(is_available=lambda: True))  # Liger 0.5.4 asks, if there is no card
    _ = transformers.Trainer, transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM
    for trainer in TRL_PREFIXES:
        with contextlib.suppress(Exception):  # its jobs will then say why
            trl_classes(trainer)
    act_like_cuda()
    gc.freeze()
    for line in sys.stdin:
        case = json.loads(line)
        run_case(case, results / case["result"])
    (results / "fields.json").write_text(json.dumps(library_fields()))


if __name__ == "__main__":
    main()
