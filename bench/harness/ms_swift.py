"""Runs a case through ms-swift's own `sft`, `pt` or `rlhf` script, in this process. Its `job` is that tool's config."""

from __future__ import annotations

import importlib
import os
import runpy
import shutil
import sys
from pathlib import Path
from typing import Any

import transformers
import yaml

from .checkpoint import zero_checkpoint
from .data import word_tokenizer
from .ranks import join_process_group, replace
from .recorder import Recorder
from .rows import STEPS, Json, as_lines, measured_config, prompt_tokens, recipe_of
from .run_case import measure
from .tracing import Tracer

ROWS = 128


def swift_rows(case: Json) -> list[Json]:
    """Under the `dummy` template a row is its prompt, its answer and the end token."""
    length = case["job"]["max_length"]
    prompt = prompt_tokens(case, length)
    answer = length - prompt - 1
    if case["command"] == "swift pt":
        return [{"messages": [{"role": "assistant", "content": "b " * (length - 1)}]}] * ROWS
    row: Json = {
        "messages": [{"role": "user", "content": "a " * prompt}, {"role": "assistant", "content": "b " * answer}]
    }
    if case["job"].get("rlhf_type") == "kto":
        asked = row["messages"][0]
        # It drops a row whose answer is like its neighbour's.
        answers = ("b " * (index + 1) + "a " * (answer - index - 1) for index in range(ROWS))
        return [
            {"messages": [asked, {"role": "assistant", "content": text}], "label": index % 2 == 0}
            for index, text in enumerate(answers)
        ]
    return [{**row, "rejected_response": "a " * answer} if case["command"] == "swift rlhf" else row] * ROWS


def write_config(case: Json, models: Path, scratch: Path) -> Path:
    model, data, config = scratch / "model", scratch / "rows.jsonl", scratch / "config.yaml"
    shutil.copytree(zero_checkpoint(measured_config(case, models), scratch.parent), model, copy_function=os.link)
    word_tokenizer().save_pretrained(model)
    data.write_text(as_lines(swift_rows(case)))
    keys = recipe_of(case, str(model), scratch) | {"dataset": str(data), "template": "dummy", "max_steps": STEPS}
    keys |= {"output_dir": str(scratch / "output"), "add_version": False, "report_to": "none"}
    config.write_text(yaml.safe_dump(keys | {"check_model": False}))  # it would ask ModelScope about the model
    return config


def run_swift(case: Json, models: Path, traces: Path, scratch: Path) -> Json:
    def run(recorder: Recorder) -> Any:
        os.environ["MODELSCOPE_CACHE"] = str(scratch / "cache")
        sys.argv = ["swift", str(write_config(case, models, scratch))]
        arguments = sys.argv[1:]
        importlib.import_module("swift.cli.main").parse_yaml_args(arguments)
        sys.argv[1:] = arguments
        if case.get("real_ranks"):
            join_process_group(case, scratch)
            os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")  # it wants a card for each rank of a node
        trainers = []
        train = transformers.Trainer.train

        def watched_train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
            trainers.append(trainer)
            recorder.close("load")
            recorder.watch(trainer)
            return train(trainer, *args, **kwargs)

        replace(transformers.Trainer, "train", watched_train)
        if case.get("trace"):
            recorder.tracer = Tracer()
        runpy.run_module(case["command"].replace(" ", ".cli."), run_name="__main__")
        return trainers[0]

    return measure(case, traces, run)
