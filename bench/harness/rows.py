"""Files of cases and measured rows, and the model configs that they name. Needs no PyTorch."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[2]
PROFILES = ROOT / "models"
STEPS = 3
IMAGE_TOKEN_ID = 4


def read_rows(path: Path) -> list[Json]:
    rows = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if line.strip():
            try:
                rows.append(json.loads(line))
            except json.JSONDecodeError as error:
                raise ValueError(f"{path}:{number}: {error.msg}") from error
    return rows


def as_lines(rows: Iterable[Json | str]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def config_fields(model: str, overrides: Json, models: Path) -> Json:
    """The config of `model`, a hub id with `/` or `--`, with its top-level fields replaced by `overrides`."""
    if overrides.get("model_type") == model:  # a family's defaults
        return overrides
    path = models / f"{model.replace('/', '--')}.json"
    if path.is_file():
        fields = json.loads(path.read_text())
        return {**(fields["config"] if fields.get("kind") == "model" else fields), **overrides}
    for other in sorted(models.glob("*.json")):
        profile = json.loads(other.read_text())
        if model.replace("--", "/") in profile.get("aliases", []):
            return {**profile["config"], **overrides}
    raise FileNotFoundError(f"no profile or config for {model} in {models}")


def measured_config(case: Json, models: Path) -> Json:
    """The config that a case is run with: an unquantized checkpoint, and the library's own model code."""
    fields = config_fields(case["model"], case.get("model_overrides", {}), models)
    replaced = ("auto_map", "quantization_config", "torch_dtype")
    kept = {key: value for key, value in fields.items() if key not in replaced}
    return kept | {"dtype": case.get("checkpoint_dtype", "bfloat16")}


def uses_deepspeed(case: Json) -> bool:
    return "deepspeed" in case["job"]


def first_import(case: Json) -> str:
    """The library that the case's worker imports before any other, if there is one."""
    return "deepspeed" if uses_deepspeed(case) else "unsloth" if case["job"].get("use_unsloth") else ""


def splits_at_load(job: Json) -> bool:
    return "distributed_config" in job or "tp_plan" in job


def uses_ulysses(job: Json) -> bool:
    return bool(job.get("parallelism_config", {}).get("parallelism_config_sp_size", 1) > 1)


def has_images(job: Json) -> bool:
    return "images_per_row" in job


def generates(job: Json) -> bool:
    return job.get("trainer") in ("grpo", "rloo", "distillation")


def prompt_tokens(case: Json, length: int) -> int:
    """How much of a row is its prompt, with a trainer that has prompts."""
    return int(case.get("prompt_tokens", length // 4))


def each_rank(case: Json) -> list[Json]:
    """The case itself, or with `real_ranks` one for each rank."""
    if not case.get("real_ranks") or "rank" in case:
        return [case]
    return [{**case, "id": f"{case['id']}-rank{rank}", "rank": rank} for rank in range(processes_of(case))]


def processes_of(case: Json) -> int:
    """A tool's recipe has no key for them, so its case has `ranks`."""
    return int(case.get("ranks", case["job"].get("num_processes", 1)))


def runs_swift(case: Json) -> bool:
    return str(case.get("command")).startswith("swift ")


def command_words(case: Json, recipe: Path) -> list[str]:
    """`trl sft` or `llamafactory-cli train`, given its recipe."""
    words: list[str] = case["command"].split()
    return [*words, *["--config"] * (words[0] == "trl"), str(recipe)]


def runs_v1(case: Json) -> bool:
    """Whether its command is for LLaMA-Factory's v1 trainer."""
    return "USE_V1" in case.get("environment", {})


def recipe_of(case: Json, model: str, folder: Path) -> Json:
    """The file of a case with a `command`, less its data. A DeepSpeed config that it names goes in `folder`."""
    recipe = dict(case["job"])
    if runs_swift(case):
        recipe.pop("num_processes", None)  # the launcher's to know
        return recipe | {"model": model, "save_strategy": "no"}
    if not runs_v1(case):
        model_key = "base_model" if case["command"] == "axolotl train" else "model_name_or_path"
        return recipe | {model_key: model, "save_strategy": "no"}
    if uses_deepspeed(case):
        (folder / "deepspeed.json").write_text(json.dumps(recipe.pop("deepspeed")))
        recipe["dist_config"] = {"name": "deepspeed", "config_file": str(folder / "deepspeed.json")}
    return recipe | {"model": model}
