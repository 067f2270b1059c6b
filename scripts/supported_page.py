#!/usr/bin/env python3
"""Prints docs/supported.md from what a built command answers: scripts/supported_page.py build/memplan"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]
DATA = Path(__file__).resolve().parents[1] / "libmemplan/data"
INTRODUCTION = """\
# What is supported

- **measured**: [real runs](accuracy.md) had it, on a Hopper card.
- **derived**: it follows the libraries' source, and no run has checked it.
- **refused**: memplan names the setting, and gives no answer.

An answer's `evidence` is `derived` if any part of the job is, and its note names that part.
[Accuracy](accuracy.md#what-the-runs-cover) says the same of adapters, quantization, attention, optimizers and cards.

<!-- scripts/supported_page.py generates this page. -->"""
MODEL = {"model_type": "llama", "num_hidden_layers": 2}
JOB = {"model": MODEL, "gpu": "H100", "max_length": 64, "dtype": "bfloat16", "bf16": True, "rank": 0}
JOB |= {"env": {"USE_HUB_KERNELS": "NO"}}
MOST_MEASURED = "transformers-5.17"
GRPO: Json = {"trainer": "grpo", "max_length": None, "max_completion_length": 8}
GENERATING: dict[str, Json] = {
    "grpo": GRPO,
    "rloo": GRPO | {"trainer": "rloo"},
    "distillation": GRPO | {"trainer": "distillation", "teacher_model_name_or_path": "HuggingFaceTB/SmolLM2-135M"},
}
GENERATORS = {
    "`generate`": GRPO,
    "continuous batching": GRPO | {"use_transformers_continuous_batching": True},
    "colocated vLLM": GRPO | {"use_vllm": True, "vllm_mode": "colocate"},
    "vLLM as a server": GRPO | {"use_vllm": True, "vllm_mode": "server"},
}


def zero(stage: int, **keys: Json) -> Json:
    return {"num_processes": 2, "deepspeed": {"zero_optimization": {"stage": stage, **keys}}}


def fsdp(version: int) -> Json:
    return {"num_processes": 2, "distributed_type": "FSDP", "fsdp_config": {"fsdp_version": version}}


SHARDING = {
    "one card": {},
    "DDP": {"num_processes": 2},
    "FSDP1": fsdp(1),
    "FSDP2": fsdp(2),
    **{f"DeepSpeed ZeRO-{stage}": zero(stage) for stage in range(4)},
    "a device map": {"visible_gpus": 2, "device_map": "auto"},
    "DataParallel": {"visible_gpus": 2},
    "offload to NVMe": zero(3, offload_param={"device": "nvme"}),
    "tensor parallelism": {"num_processes": 2, "distributed_config": {"tp_size": 2}, "save_strategy": "no"},
    "context parallelism": fsdp(2) | {"parallelism_config": {"cp_size": 2}},
    "Ulysses": zero(3) | {"parallelism_config": {"sp_size": 2}},
    "pipeline parallelism": {"num_processes": 2, "distributed_config": {"pp_size": 2}},
    "expert parallelism": {"num_processes": 2, "distributed_config": {"ep_size": 2}},
    "Megatron-LM": {"num_processes": 2, "distributed_type": "MEGATRON_LM"},
}


def ask(memplan: str, *words: str, requests: str = "") -> list[Json]:
    done = subprocess.run([memplan, *words], input=requests, env={}, capture_output=True, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()] if requests else [json.loads(done.stdout)]


def status(result: Json) -> str:
    if "error" not in result:
        return str(result["evidence"]["level"])
    if result["error"]["status"] != "unsupported":
        raise ValueError(result["error"]["message"])
    return "refused"


def statuses(memplan: str, changes: dict[str, Json]) -> dict[str, str]:
    job = JOB | {"versions": known_stacks()[MOST_MEASURED]}
    requests = "".join(json.dumps(job | change) + "\n" for change in changes.values())
    return dict(zip(changes, map(status, ask(memplan, "batch", requests=requests)), strict=True))


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def by_status(kind: str, found: dict[str, str]) -> str:
    columns = ([name for name in found if found[name] == level] for level in ("measured", "derived", "refused"))
    return row(kind, *map(", ".join, columns))


def features(memplan: str) -> list[str]:
    choices = {each["name"]: each["choices"] for each in ask(memplan, "list", "settings", "--json")[0]["settings"]}
    families = {
        f"`{each['name']}`": each["evidence"] for each in ask(memplan, "list", "families", "--json")[0]["families"]
    }
    tools: dict[str, Json] = {f"`{name}`": {"tool": name} for name in choices["tool"] if name != "none"}
    tools["`llamafactory_v1`"] |= {"dtype": None, "bf16": None}
    tools["[Unsloth](unsloth.md)"] = {"use_unsloth": True, "trainer": "sft"}
    trainers: dict[str, Json] = {f"`{name}`": {"trainer": name} for name in choices["trainer"]}
    trainers |= {f"`{name}`": keys for name, keys in GENERATING.items()}
    trainers["`distillation`"] |= {"versions": known_stacks()[MOST_MEASURED] | {"trl": "1.12.0"}}
    return [
        row("", "measured", "derived", "refused"),
        "|---|---|---|---|",
        by_status("trainers", statuses(memplan, trainers)),
        by_status("[generation](generation.md)", statuses(memplan, GENERATORS)),
        by_status("sharding", statuses(memplan, SHARDING)),
        by_status("families", families | {"any other, unless you [learn it](learning.md)": "refused"}),
        by_status("[tools](tools.md)", statuses(memplan, tools)),
    ]


def known_stacks() -> dict[str, Json]:
    return {stack.pop("name"): stack for stack in json.loads((DATA / "releases.json").read_text())["known"]}


def default_stack() -> Json:
    return known_stacks()[json.loads((DATA / "releases.json").read_text())["default"]]


def libraries(memplan: str) -> list[str]:
    stacks = known_stacks()
    found = statuses(memplan, {name: {"versions": stack} for name, stack in stacks.items()})
    names = list(default_stack())
    lines = [row(*names, "evidence"), "|---" * (len(names) + 1) + "|"]
    for name, stack in stacks.items():
        lines.append(
            row(
                *(stack[library] for library in names),
                found[name] + (", the default" if stack == default_stack() else ""),
            )
        )
    return lines


def main() -> None:
    memplan = sys.argv[1]
    print(INTRODUCTION, "", *features(memplan), "", "## Libraries", "", sep="\n")
    print("Each row is a set of releases that were in use together. Those between the rows are known too.")
    print("[Accuracy](accuracy.md#other-releases) lists the further ones that were measured, all with torch 2.11.")
    print(
        "One outside them is sized as the nearest, with a warning, and a newer one is `tight` at best.",
        "[Versions](versions.md) says what changes.",
        end="\n\n",
    )
    print(*libraries(memplan), sep="\n")


if __name__ == "__main__":
    main()
