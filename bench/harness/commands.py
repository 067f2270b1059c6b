"""Runs a case through the real command of TRL or a tool, on one card. Its `job` is that tool's recipe."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers
import yaml

from . import axolotl
from .checkpoint import zero_checkpoint
from .data import dataset_rows, word_tokenizer
from .llamafactory_v1 import record_v1_training, v1_data
from .ranks import join_process_group, replace
from .recorder import Recorder
from .rows import STEPS, Json, as_lines, command_words, measured_config, recipe_of, runs_v1
from .run_case import measure
from .tracing import Tracer

ROWS = 64
DATA_FOLDER = "HARNESS_DATA"  # the variable that names the folder of real data sets and tokenizers
# The command's own entry point, which needs no script on the PATH.
START = """import sys; from importlib.metadata import entry_points; sys.argv.pop(0)
(command,) = entry_points(group="console_scripts", name=sys.argv[0]); command.load()()"""
# Python runs this in every process that the command starts.
HOOK = "from harness.commands import record_started_training; record_started_training()"


def tokenizer_of(case: Json) -> Any:
    if "data" not in case:
        return word_tokenizer()
    return transformers.AutoTokenizer.from_pretrained(Path(os.environ[DATA_FOLDER], case["tokenizer"]))


def trl_data(case: Json, folder: Path) -> Json:
    job = {"trainer": case["command"].split()[1], "max_length": 1024, **case["job"]}
    if "data" in case:
        shutil.copy(Path(os.environ[DATA_FOLDER], case["data"]), folder / "train.jsonl")
    else:
        (folder / "train.jsonl").write_text(as_lines(dataset_rows({**case, "job": job}, ROWS)))
    return {"dataset_name": str(folder)}


def llamafactory_data(case: Json, folder: Path) -> Json:
    if runs_v1(case):
        return v1_data(case, folder, ROWS * case.get("ranks", 1))
    answer = "b " * case["job"]["cutoff_len"]
    pairs = case["job"]["stage"] != "sft"
    row = {"instruction": "a", "input": "", **({"chosen": answer, "rejected": answer} if pairs else {"output": answer})}
    (folder / "rows.json").write_text(json.dumps([row] * ROWS * case.get("ranks", 1)))
    columns = {"ranking": True, "columns": {"chosen": "chosen", "rejected": "rejected"}} if pairs else {}
    (folder / "dataset_info.json").write_text(json.dumps({"rows": {"file_name": "rows.json", **columns}}))
    return {"dataset_dir": str(folder), "dataset": "rows"}


DATA_WRITERS = {"trl": trl_data, "llamafactory-cli": llamafactory_data, "axolotl": axolotl.axolotl_data}


def run_command(case: Json, models: Path, traces: Path, scratch: Path) -> None:
    """Leaves the result in `scratch`, unless the command fails before it trains."""
    model, data, hook = scratch / "model", scratch / "data", scratch / "hook"
    shutil.copytree(zero_checkpoint(measured_config(case, models), scratch.parent), model, copy_function=os.link)
    tokenizer_of(case).save_pretrained(model)
    for folder in (data, hook):
        folder.mkdir()
    program = case["command"].split()[0]
    recipe = recipe_of(case, str(model), scratch) | DATA_WRITERS[program](case, data)
    recipe |= {"output_dir": str(scratch / "output")} | ({} if runs_v1(case) else {"report_to": "none"})
    recipe |= {"num_train_epochs": 1} if "data" in case else {"max_steps": STEPS}
    (scratch / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    (hook / "sitecustomize.py").write_text(HOOK)
    variables = (
        os.environ | case.get("environment", {}) | {"HARNESS_CASE": json.dumps([case, str(traces), str(scratch)])}
    )
    variables |= {"PYTHONPATH": os.pathsep.join([str(hook), os.environ["PYTHONPATH"]]), "DISABLE_VERSION_CHECK": "1"}
    words = command_words(case, scratch / "recipe.yaml")
    if program == "axolotl":
        axolotl.set_up_process(case)
        record_training(case, traces, scratch)
        axolotl.train_in_this_process(words, scratch)
        return
    subprocess.run([sys.executable, "-c", START, *words], env=variables, cwd=scratch, check=False)


def record_started_training() -> None:
    record_training(*json.loads(os.environ["HARNESS_CASE"]))


def record_training(case: Json, traces: Path | str, scratch: Path | str) -> None:
    """Measures this process, if it comes to load a model, until it has saved it."""
    early = Recorder()  # Axolotl resets the peaks as it loads
    train, load = transformers.Trainer.train, transformers.PreTrainedModel.from_pretrained.__func__
    early.tracer = Tracer() if case.get("trace") else None

    def announce(*args: Any, **kwargs: Any) -> Any:
        Path(scratch, "pid").write_text(str(os.getpid()))
        return load(*args, **kwargs)

    def finish(run: Callable[[Recorder], Any]) -> None:
        Path(scratch, "result").write_text(json.dumps(measure(case, Path(traces), run, early)))
        os._exit(0)

    def measured_train(trainer: Any, *args: Any, **kwargs: Any) -> None:
        def run(recorder: Recorder) -> Any:
            recorder.close("load")
            recorder.watch(trainer)
            train(trainer, *args, **kwargs)
            trainer.save_model()  # as each command does next
            recorder.close("save")
            return trainer

        finish(run)

    if "ranks" in case:
        nodes = case["ranks"] if case.get("real_ranks") else 1  # tools take the local rank for their card
        join_process_group(
            {**case, "job": case["job"] | {"num_processes": case["ranks"], "num_machines": nodes}}, Path(scratch)
        )
    if runs_v1(case):
        record_v1_training(finish)
    replace(transformers.PreTrainedModel, "from_pretrained", classmethod(announce))
    replace(transformers.Trainer, "train", measured_train)
