"""The jobs that are timed."""

from __future__ import annotations

import json
from collections.abc import Iterator

from harness.predictions import STACK
from harness.rows import PROFILES, ROOT, Json, config_fields

QLORA: Json = {
    "use_peft": True, "lora_r": 16, "lora_target_modules": "all-linear", "load_in_4bit": True,
    "bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": "bfloat16", "bnb_4bit_quant_storage": "bfloat16",
}  # fmt: skip


def llama(size: str = "8B", *, fsdp: int = 2, ranks: int = 8, tokens: int = 2048, layers: int | None = None) -> Json:
    """A full fine-tuning of Llama-3 under FSDP, with checkpointing."""
    overrides = {"num_hidden_layers": layers} if layers else {}
    return {
        "model": config_fields(f"meta-llama/Meta-Llama-3-{size}", overrides, PROFILES),
        "versions": STACK,
        "gpu": "H200",
        "dtype": "bfloat16",
        "bf16": True,
        "max_length": tokens,
        "per_device_train_batch_size": 1,
        "gradient_checkpointing": True,
        "save_strategy": "no",
        "distributed_type": "FSDP",
        "num_processes": ranks,
        "num_machines": max(ranks // 8, 1),
        "fsdp_config": {
            "fsdp_version": fsdp,
            "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
            "fsdp_cpu_ram_efficient_loading": True,
        },
    }


def jobs_to_plan() -> dict[str, Json]:
    """Llama-3-70B on four cards that are too small for it."""
    return {
        "full, A100-80GB": llama("70B", ranks=4) | {"gpu": "A100-80GB"},
        "QLoRA, A10G": llama("70B", ranks=4, fsdp=1) | QLORA | {"gpu": "A10G"},
    }


def failing_jobs() -> dict[str, Json]:
    faults = ROOT / "tests/data/faults"
    return {f"70B, {name}": job for name, job in jobs_to_plan().items()} | {
        "27B with linear attention, 131,072 tokens": json.loads((faults / "slow-plan.json").read_text()),
        "235B with an FSDP unit for each expert's adapter": json.loads((faults / "slow-experts.json").read_text()),
    }


def longest_jobs() -> Iterator[tuple[str, Json]]:
    """Every built-in model at 131,072 tokens, before and after transformers fused the experts."""
    methods: dict[str, Json] = {
        "in full": {},
        "QLoRA under FSDP1": QLORA
        | {"num_processes": 8, "fsdp": "full_shard auto_wrap", "fsdp_config": {"version": 1}},
    }
    job = {"gpu": "H100", "max_length": 131072, "per_device_train_batch_size": 1, "bf16": True, "dtype": "bfloat16"}
    job |= {"gradient_checkpointing": True}
    for path in sorted(PROFILES.glob("*.json")):
        model = json.loads(path.read_text())["name"]
        for release in ("4.57.6", STACK["transformers"]):
            for name, method in methods.items():
                request = job | method | {"model": model, "versions": {"transformers": release}}
                yield f"{model.split('/')[-1]}, {name}, transformers {release}", request


def small_job(number: int) -> Json:
    """One of a long queue of cheap jobs, no two in a row alike."""
    model = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 1000 + number % 997}
    return {"id": number, "model": model, "max_length": 64 + number % 1009, "save_strategy": "no"}
