"""What a case of `axolotl train` needs beside its `job`, which is Axolotl's recipe."""

from __future__ import annotations

import os
import sys
from importlib.metadata import entry_points
from pathlib import Path

from .data import random_tokens
from .rows import STEPS, Json, as_lines, processes_of
from .run_case import set_up_allocator


def axolotl_data(case: Json, folder: Path) -> Json:
    """Tokenized rows of `sequence_len`; with `sample_packing`, halves of them."""
    job = case["job"]
    pieces = 2 if job.get("sample_packing") else 1
    tokens = random_tokens(job["sequence_len"] // pieces)
    row = {"input_ids": tokens, "attention_mask": [1] * len(tokens), "labels": tokens}
    rows = job["micro_batch_size"] * job["gradient_accumulation_steps"] * processes_of(case)
    (folder / "train.jsonl").write_text(as_lines([row] * (rows * pieces * (STEPS + 1))))
    return {
        "datasets": [{"path": str(folder / "train.jsonl"), "ds_type": "json", "type": None}],
        "dataset_prepared_path": str(folder / "prepared"),
        "dataset_num_proc": 1,
        "learning_rate": 1e-5,
    }


def set_up_process(case: Json) -> None:
    os.environ["AXOLOTL_DO_NOT_TRACK"] = "1"
    # The command sets this for the ranks that it starts. Here torch has read its variables already.
    set_up_allocator({**case, "job": {"pytorch_cuda_alloc_conf": "expandable_segments:True"}})
    if case["job"].get("tiled_mlp") and sys.modules.get("deepspeed") is None:  # it imports DeepSpeed's version too
        sys.modules.pop("deepspeed", None)


def train_in_this_process(words: list[str], scratch: Path) -> None:
    os.chdir(scratch)
    sys.argv = [*words, "--launcher", "python"]
    (command,) = entry_points(group="console_scripts", name=words[0])
    command.load()()
