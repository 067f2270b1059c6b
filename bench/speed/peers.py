"""Other estimators: how to install each, which jobs it claims to cover, and how to ask it."""

from __future__ import annotations

import importlib
import json
import logging
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from harness.predictions import STACK, dig
from harness.rows import Json, as_lines

LLM_ANALYSIS_VERSION = "0.2.2"
PLAIN_KEYS = {
    "model", "versions", "gpu", "rank", "padded", "save_strategy", "trainer", "dtype", "attn_implementation", "bf16",
    "fp16", "optim", "per_device_train_batch_size", "max_length", "gradient_accumulation_steps", "launcher",
    "gradient_checkpointing", "distributed_type", "num_processes", "num_machines", "fsdp_config", "deepspeed",
    "experts_checkpoint",
}  # fmt: skip


def pip_install(python: Path, *arguments: str) -> None:
    subprocess.run([str(python), "-m", "pip", "install", "--quiet", *arguments], check=True)


def torch_environment(folder: Path) -> Path:
    """The interpreter of an environment with the measured stack, which is made if need be."""
    python = folder / "torch/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", str(folder / "torch")], check=True)
    pip_install(python, *(f"{name}=={STACK[name]}" for name in ("torch", "transformers", "accelerate")))
    return python


def is_plain_training(request: Json) -> bool:
    """Every weight is trained by AdamW under Trainer, all on the card, with no saving, evaluation or fused kernels."""
    zero = dig(request, "deepspeed", "zero_optimization") or {}
    return (
        request.keys() <= PLAIN_KEYS
        and request["trainer"] == "transformers"
        and request["optim"] in ("adamw_torch", "adamw_torch_fused")
        and request["save_strategy"] == "no"
        and not dig(request, "fsdp_config", "fsdp_offload_params")
        and not dig(request, "fsdp_config", "fsdp_activation_checkpointing")
        and not any(dig(zero, key, "device") == "cpu" for key in ("offload_optimizer", "offload_param"))
    )


def has_fp32_master_weights(request: Json) -> bool:
    is_sharded = "fsdp_config" in request or "deepspeed" in request
    return request["dtype"] == "float32" or (is_sharded and bool(request["bf16"] or request.get("fp16")))


class Tracker:
    """PyTorch's FSDPMemTracker."""

    def __init__(self, python: Path) -> None:
        self._command = [str(python), str(Path(__file__).with_name("tracker.py"))]

    @staticmethod
    def covers(request: Json) -> bool:
        """It takes any FSDP2 model; tracker.py builds Llama, wrapped by layer, without accumulation."""
        return (
            is_plain_training(request)
            and dig(request, "fsdp_config", "fsdp_version") == 2
            and dig(request, "fsdp_config", "fsdp_auto_wrap_policy") == "TRANSFORMER_BASED_WRAP"
            and request["model"]["model_type"] == "llama"
            and request["gradient_accumulation_steps"] == 1
            and request["rank"] == 0
        )

    def run(self, requests: list[Json]) -> list[Json]:
        done = subprocess.run(self._command, input=as_lines(requests), stdout=subprocess.PIPE, text=True, check=True)
        return [json.loads(line) for line in done.stdout.splitlines()]


class LlmAnalysis:
    """It is imported here, so that it and memplan are timed in turn by one interpreter."""

    def __init__(self, folder: Path) -> None:
        target = folder / f"llm-analysis-{LLM_ANALYSIS_VERSION}"
        if not target.exists():
            # Without the old transformers that it pins, and needs only to fetch a config from the Hub.
            packages = (f"llm-analysis=={LLM_ANALYSIS_VERSION}", "fire", "termcolor")
            pip_install(Path(sys.executable), "--no-deps", "--target", str(target), *packages)
        sys.path.append(str(target))
        logging.disable(logging.WARNING)
        self._library = importlib.import_module("llm_analysis.analysis")
        # It declines a job that it thinks too large, and is asked here only for the size.
        self._card = replace(self._library.get_gpu_config_by_name("h100-sxm-80gb"), mem_per_GPU_in_GB=10_000)

    @staticmethod
    def covers(request: Json) -> bool:
        """16-bit training of all weights, alone or under DDP, ZeRO or FSDP, of the families that it lists."""
        return (
            is_plain_training(request)
            and request["model"]["model_type"] == "llama"
            and (request["bf16"] or request.get("fp16") or request["dtype"] != "float32")
            and dig(request, "fsdp_config", "fsdp_sharding_strategy") != "HYBRID_SHARD"
            and dig(request, "fsdp_config", "fsdp_auto_wrap_policy") != "NO_WRAP"
        )

    @staticmethod
    def _zero_stage(request: Json) -> int:
        if "fsdp_config" not in request:
            return int(dig(request, "deepspeed", "zero_optimization", "stage") or 0)
        reshards = request["fsdp_config"].get("fsdp_reshard_after_forward", True)
        return {"NO_SHARD": 0, "SHARD_GRAD_OP": 2, False: 2}.get(reshards, 3)

    def peak(self, request: Json) -> float:
        library, config = self._library, request["model"]
        model = library.ModelConfig(
            name="llama",
            num_layers=config["num_hidden_layers"],
            n_head=config["num_attention_heads"],
            num_key_value_heads=config.get("num_key_value_heads"),
            hidden_dim=config["hidden_size"],
            ffn_embed_dim=config["intermediate_size"],
            expansion_ratio=config["intermediate_size"] / config["hidden_size"],
            vocab_size=config["vocab_size"],
            max_seq_len=request["max_length"],
            model_type="llama",
        )
        parallelism = library.ParallelismConfig(dp_size=request.get("num_processes", 1))
        # Its default is an fp32 copy and fp32 moments; these two make all of them 16-bit.
        state = {} if has_fp32_master_weights(request) else {"master_weights_dtype_bytes": 2, "other_op_bytes": 2}
        summary = library.LLMAnalysis(model, self._card, parallelism_config=parallelism).training(
            batch_size_per_gpu=request["per_device_train_batch_size"],
            seq_len=request["max_length"],
            activation_recomputation=library.ActivationRecomputation(2 if request["gradient_checkpointing"] else 0),
            ds_zero=library.DSZeRO(self._zero_stage(request)),
            flash_attn=request.get("attn_implementation") != "eager",
            mlp_gated_linear_units=True,
            **state,
        )
        return float(summary["(weight+op_state+grad+act)_memory_per_gpu"])


class Accelerate:
    """The "Training using Adam" column of `accelerate estimate-memory`, which is a function of the parameter count."""

    _COLUMN = """
import json, sys
from accelerate.commands.estimate import estimate_training_usage
for parameters, dtype in json.load(sys.stdin):
    print(max(estimate_training_usage(4 * parameters, dtype).values()))
"""

    def __init__(self, python: Path) -> None:
        self._command = [str(python), "-c", self._COLUMN]

    @staticmethod
    def covers(request: Json) -> bool:
        """One card, and one row a batch."""
        alone = request.get("num_processes", 1) == 1 and "deepspeed" not in request
        return is_plain_training(request) and alone and request["per_device_train_batch_size"] == 1

    def peaks(self, models: list[tuple[int, str]]) -> list[float]:
        """For each count of parameters and their dtype."""
        done = subprocess.run(self._command, input=json.dumps(models), stdout=subprocess.PIPE, text=True, check=True)
        return [float(line) for line in done.stdout.splitlines()]
