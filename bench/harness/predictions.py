"""Turns rows into requests, asks memplan, and keeps its answers in a file. Needs no PyTorch."""

from __future__ import annotations

import hashlib
import json
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .rows import (
    PROFILES,
    Json,
    as_lines,
    command_words,
    config_fields,
    measured_config,
    processes_of,
    prompt_tokens,
    read_rows,
    recipe_of,
    runs_swift,
    runs_v1,
    uses_deepspeed,
)

STACK = {
    "torch": "2.11.0", "transformers": "5.17.0", "accelerate": "1.15.0", "peft": "0.21.0", "trl": "1.9.0",
    "bitsandbytes": "0.50.1", "liger_kernel": "0.8.2",
}  # fmt: skip
DEEPSPEED_VERSION = "0.20.3"
RECORD_FORMAT = 1
ROOMY_SHARE = 1.25
LENGTH_KEYS = ("row_lengths", "prompt_lengths")
CASE_KEYS = (
    "model", "model_overrides", "checkpoint_dtype", "job", "rank", "allocator_limit", "gather_state_dict",
    "save_checkpoint", "real_ranks", "lengths", "steps", "versions", "environment", "command", "every", "output",
    "data", "tokenizer", "prompts", "ranks",
)  # fmt: skip


def dig(result: Json, *keys: str) -> Any:
    value: Any = result
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_llamafactory(request: Json, row: Json) -> Json:
    named = {"tool": "llamafactory_v1" if runs_v1(row) else "llamafactory", **request}
    if "ranks" in row:
        named.update(launcher="torchrun", num_processes=row["ranks"])
    if runs_v1(row) and uses_deepspeed(row):
        named["dist_config"] = {"name": "deepspeed", "config_file": named.pop("deepspeed")}
    return named


def request_of(row: Json, models: Path = PROFILES, gpu: str = "H200") -> Json:
    """The request that describes a row. `gpu` stands in where the row does not say what it ran on."""
    if "request" in row:
        model = row["request"]["model"]
        return {**row["request"], "model": config_fields(model, {}, models) if isinstance(model, str) else model}
    versions = {**STACK, "deepspeed": DEEPSPEED_VERSION} if uses_deepspeed(row) else STACK
    request = {"padded": False, **row["job"], "model": measured_config(row, models), "rank": row.get("rank", 0)}
    versions = dig(row, "measured", "versions") or row.get("versions", versions)
    request.update(versions=versions, gpu=dig(row, "measured", "gpu") or gpu)
    if row.get("command") == "axolotl train":
        if row["job"].get("sample_packing"):
            del request["padded"]
        request.update(tool="axolotl", num_processes=processes_of(row))
        request["num_machines"] = processes_of(row) if row.get("real_ranks") else 1
    if row.get("command", "").startswith("llamafactory"):
        request = as_llamafactory(request, row)
    if "environment" in row:
        request["env"] = {**request.get("env", {}), **row["environment"]}
    has_prompts = request.get("trainer", row.get("command", "").removeprefix("trl ")) in ("dpo", "kto")
    if runs_swift(row):
        request["tool"], has_prompts = "swift", row["command"] != "swift pt"
    if "lengths" in row:
        del request["padded"]
        request["row_lengths"] = row["lengths"]
        if has_prompts or "prompts" in row:
            request["prompt_lengths"] = row.get("prompts") or [prompt_tokens(row, each) for each in row["lengths"]]
    elif has_prompts:
        request["min_prompt_length"] = prompt_tokens(row, request.get("max_length", 1024))
    request["experts_checkpoint"] = "fused"  # the harness writes the parameters as the model holds them
    saves = row.get("gather_state_dict") or row.get("save_checkpoint") or "every" in row
    request["save_strategy"] = "steps" if saves else "no"
    if row.get("gather_state_dict"):
        request["save_only_model"] = True
    if "per_device_eval_batch_size" in request:
        request["eval_strategy"] = "epoch"
    if "allocator_limit" in row:
        request["allocator_limit"] = row["allocator_limit"]
    return request


@dataclass(frozen=True)
class Memplan:
    command: str
    models: Path
    gpu: str

    def request(self, row: Json) -> Json:
        return request_of(row, self.models, self.gpu)

    def batch(self, requests: list[Json]) -> list[Json]:
        if not requests:
            return []
        command = [self.command, "batch"]
        answer = subprocess.run(command, input=as_lines(requests), capture_output=True, text=True, check=False)
        results = [json.loads(line) for line in answer.stdout.splitlines()]
        if len(results) != len(requests):
            raise ValueError(f"{len(requests)} requests gave {len(results)} results: {answer.stderr[-300:]}")
        return results

    def of_command(self, row: Json) -> Json:
        """The answer to a row's own command line and recipe, read as a user's would be."""
        request = self.request(row)
        is_axolotl = request.get("tool") == "axolotl"
        unwritten: tuple[str, ...] = ("model", "gpu", "versions", "env", "padded", "min_prompt_length", *LENGTH_KEYS)
        unwritten += (
            ("num_processes", "num_machines", "rank", "experts_checkpoint") if is_axolotl or runs_swift(row) else ()
        )
        described = {key: request[key] for key in unwritten if key in request}
        if "ranks" in row and not is_axolotl:
            described.update(launcher="torchrun", num_processes=row["ranks"], rank=0)
        with tempfile.TemporaryDirectory() as folder:
            recipe, script, rest = (Path(folder, name) for name in ("recipe.yaml", "train.sh", "rest.json"))
            recipe.write_text(json.dumps(recipe_of(row, row["model"], Path(folder))))
            script.write_text(shlex.join(["USE_V1=1"] * runs_v1(row) + command_words(row, recipe)) + "\n")
            rest.write_text(json.dumps(described))
            command = [self.command, "estimate", str(script), str(rest), "--json"]
            answer = subprocess.run(command, capture_output=True, text=True, check=False)
        return dict(json.loads(answer.stdout)) if answer.stdout else {"error": {"message": answer.stderr}}

    def plans(self, row: Json) -> list[Json]:
        with tempfile.TemporaryDirectory() as folder:
            request = Path(folder, "request.json")
            request.write_text(json.dumps(self.request(row)))
            answer = subprocess.run([self.command, "plan", str(request), "--json"], capture_output=True, check=False)
        return list(json.loads(answer.stdout).get("plans", []))

    def explain(self, row: Json) -> list[Json]:
        """The causes that memplan gives for a row's log."""
        with tempfile.TemporaryDirectory() as folder:
            log, request = Path(folder, "error.log"), Path(folder, "request.json")
            log.write_text(row["log"] + "\n")
            request.write_text(json.dumps(self.request(row)))
            command = [self.command, "explain", str(log), str(request), "--json"]
            answer = subprocess.run(command, capture_output=True, text=True, check=False)
        return list(json.loads(answer.stdout)["causes"]) if answer.returncode == 0 else []


def without_lengths(request: Json) -> Json:
    return {key: value for key, value in request.items() if key not in LENGTH_KEYS}


def replayed(row: Json, request: Json) -> Json:
    """With the batches in the order in which they came, where that decides whether the job runs."""
    widths = dig(row, "measured", "batch_widths")
    return {**request, "batch_widths": widths} if widths and "allocator_limit" in row else request


def on_card(request: Json, outside_allocator: int, share: float = 1) -> Json:
    """On a card that leaves the allocator this share of the request's limit."""
    rest = {key: value for key, value in request.items() if key != "allocator_limit"}
    return {**rest, "gpu_memory": int(share * request["allocator_limit"]) + outside_allocator}


def predict(rows: list[Json], memplan: Memplan) -> list[Json]:
    """A result for each row. One with a limit also gets the verdicts on a card of just that size, and on a larger."""
    requests = [memplan.request(row) for row in rows]
    answers = zip(rows, memplan.batch(list(map(replayed, rows, requests))), strict=True)
    results = [memplan.of_command(row) if "command" in row else result for row, result in answers]
    further: list[tuple[Json, str, Json]] = []
    for row, request, result in zip(rows, requests, results, strict=True):
        if "allocator_limit" not in row:
            continue
        outside, ran = dig(result, "gpu", "outside_allocator") or 0, dig(row, "measured", "outcome") == "ran"
        if not ran:
            further.append((result, "verdict_on_card", on_card(request, outside)))
        if "lengths" in row and ran:
            further.append((result, "verdict_with_room", on_card(request, outside, ROOMY_SHARE)))
        elif "lengths" in row:
            further.append((result, "verdict_without_lengths", on_card(without_lengths(request), outside)))
    for (result, key, _), answer in zip(further, memplan.batch([request for *_, request in further]), strict=True):
        result[key] = answer.get("verdict")
    return results


def fingerprint(row: Json) -> str:
    case = {key: row[key] for key in CASE_KEYS if key in row}
    return hashlib.sha256(json.dumps(case, sort_keys=True).encode()).hexdigest()[:16]


def record_predictions(path: Path, cases: list[Json], memplan: Memplan) -> None:
    if known := [case["id"] for case in cases if "measured" in case or "expect" in case]:
        raise ValueError(f"{known[0]} has its outcome already: a prediction comes first")
    records = [
        {"format": RECORD_FORMAT, "id": case["id"], "case": fingerprint(case), "result": result}
        for case, result in zip(cases, predict(cases, memplan), strict=True)
    ]
    with path.open("x") as file:
        file.write(as_lines(records))


def read_predictions(path: Path, rows: list[Json]) -> list[Json]:
    records = {record["id"]: record for record in read_rows(path)}
    for row in rows:
        record = records.get(row["id"], {})
        if record.get("format") != RECORD_FORMAT:
            raise ValueError(f"{path} has no prediction of format {RECORD_FORMAT} for {row['id']}")
        if record["case"] != fingerprint(row):
            raise ValueError(f"{row['id']} has changed since its prediction was recorded in {path}")
    return [records[row["id"]]["result"] for row in rows]
