"""The tiny jobs that are run on each stack: every trainer, method, sharding and family, and the known crashes."""

from __future__ import annotations

import functools
from typing import Any

from packaging.specifiers import SpecifierSet

from ..harness.rows import Json

# No two of these widths are alike, so that a tensor's size tells which it is.
TINY = {
    "hidden_size": 256, "intermediate_size": 704, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 64, "vocab_size": 2000, "pad_token_id": 0, "bos_token_id": 1,
    "eos_token_id": 1,
}  # fmt: skip
ALTERNATING = ["sliding_attention", "full_attention"]
TWO_EXPERTS = {"num_experts_per_tok": 2}
# A model, what makes it tiny, and the first transformers that has it.
MODELS: dict[str, tuple[str, Json, str]] = {
    "llama": ("TinyLlama--TinyLlama-1.1B-Chat-v1.0", {}, "4.40"),
    "wide": ("TinyLlama--TinyLlama-1.1B-Chat-v1.0", {"vocab_size": 40000}, "4.40"),
    "mistral": ("mistralai--Mistral-7B-v0.1", {}, "4.40"),
    "qwen2": ("Qwen--Qwen2-0.5B", {}, "4.40"),
    "qwen3": ("Qwen--Qwen3-0.6B", {}, "4.51"),
    "gemma": ("google--gemma-2b", {}, "4.40"),
    "gemma2": ("google--gemma-2-2b", {}, "4.42"),
    "gemma3": ("google--gemma-3-1b-it", {"sliding_window": 64, "sliding_window_pattern": 2}, "4.50"),
    "phi3": ("microsoft--Phi-3-mini-4k-instruct", {"num_key_value_heads": 4}, "4.41"),
    "olmo2": ("allenai--OLMo-2-1124-7B-Instruct", {"num_key_value_heads": 4}, "4.47"),
    "mixtral": ("mistralai--Mixtral-8x7B-v0.1", {"num_local_experts": 4}, "5.0"),
    "qwen3moe": ("Qwen--Qwen3-30B-A3B", {**TWO_EXPERTS, "num_experts": 8, "moe_intermediate_size": 96}, "5.0"),
    "gptoss": ("openai--gpt-oss-20b", {**TWO_EXPERTS, "num_local_experts": 4, "layer_types": ALTERNATING}, "5.0"),
}  # fmt: skip
STEP = {
    "trainer": "transformers", "dtype": "bfloat16", "bf16": True, "optim": "adamw_torch", "max_length": 96,
    "per_device_train_batch_size": 2, "gradient_checkpointing": False,
}  # fmt: skip
FSDP = {"fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP", "fsdp_cpu_ram_efficient_loading": False}
FOUR_BITS = {
    "load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": "bfloat16",
    "bnb_4bit_quant_storage": "uint8",
}  # fmt: skip
SHORT = {"steps": 2, "prompt_tokens": 1}  # off the card, TRL's fused head scores the prompts too
FOR_A_CARD = ("pytorch_cuda_alloc_conf", "activation_offloading", "experts_implementation")
RANKS = {"num_processes": 2, "num_machines": 1}


def checkpointing(**options: bool) -> Json:
    return {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": options}


# A word of a job's name, what it sets, and the releases in which it can run on the CPU.
WORDS: dict[str, tuple[Json, dict[str, str]]] = {
    "trainer": ({}, {}),
    **{trainer: ({"trainer": trainer}, {"trl": ">=0.9"}) for trainer in ("sft", "dpo", "kto", "reward", "cpo", "orpo")},
    "fp32": ({"dtype": "float32"}, {}),
    "pure": ({"bf16": False}, {}),
    "eager": ({"attn_implementation": "eager"}, {}),
    "sdpa": ({"attn_implementation": "sdpa"}, {}),
    "lone": ({"per_device_train_batch_size": 1}, {}),
    "padded": ({"padded": True}, {}),
    "rounded": ({"pad_to_multiple_of": 64}, {"trl": ">=0.18"}),
    "accumulating": ({"gradient_accumulation_steps": 2}, {}),
    "checkpointed": ({"gradient_checkpointing": True}, {}),
    "reentrant": (checkpointing(use_reentrant=True), {}),
    "nonreentrant": (checkpointing(use_reentrant=False), {}),
    "renamed": ({"activation_checkpointing": True}, {"transformers": ">=5.23"}),
    "selective": (checkpointing(selective=True), {"trl": ">=1.15"}),
    "hooked": ({"enable_input_require_grads": True}, {}),
    "lora": ({"use_peft": True, "lora_r": 24, "lora_dropout": 0.05, "lora_target_modules": "all-linear"}, {}),
    "undropped": ({"lora_dropout": 0.0}, {}),
    "attention": ({"lora_target_modules": ["q_proj", "v_proj"]}, {}),
    "head": ({"lora_target_modules": ["q_proj", "lm_head"]}, {}),
    "dora": ({"use_dora": True}, {}),
    "4bit": (FOUR_BITS, {"bitsandbytes": ">=0.48", "transformers": ">=4.57"}),
    "trl4bit": (FOUR_BITS, {"bitsandbytes": ">=0.48", "trl": ">=0.29"}),  # before, TRL took the CPU for FSDP's host
    "stored": ({"bnb_4bit_quant_storage": "bfloat16"}, {}),
    "prepared": ({"prepare_model_for_kbit_training": True}, {}),
    "liger": ({"use_liger_kernel": True}, {"transformers": ">=4.47"}),
    "fusing": ({"use_liger_kernel": True}, {"trl": ">=1.15"}),  # Liger's own preference losses are compiled
    "nll": ({"loss_type": "nll"}, {}),
    "dft": ({"loss_type": "dft"}, {"trl": ">=1.15"}),
    "smoothed": ({"label_smoothing_factor": 0.1}, {}),
    "packed": ({"packing": True}, {"trl": ">=0.16"}),
    "flat": ({"padding_free": True}, {"trl": ">=0.16"}),
    "precomputed": ({"precompute_ref_log_probs": True}, {}),
    "evaluated": ({"per_device_eval_batch_size": 3, "eval_rows": 6}, {}),
    "metrics": ({"compute_metrics": True}, {}),
    "ddp": ({**RANKS, "distributed_type": "MULTI_GPU"}, {}),
    "fsdp1": ({**RANKS, "distributed_type": "FSDP", "fsdp_config": {**FSDP, "fsdp_sharding_strategy": "FULL_SHARD",
               "fsdp_use_orig_params": False, "fsdp_sync_module_states": False}}, {}),
    "fsdp2": ({**RANKS, "distributed_type": "FSDP", "fsdp_config": {**FSDP, "fsdp_version": 2,
               "fsdp_reshard_after_forward": True}}, {"accelerate": ">=1.6", "torch": ">=2.7"}),
    "original": ({"fsdp_config": {"fsdp_use_orig_params": True}}, {}),
    "sized": ({"fsdp_config": {"fsdp_auto_wrap_policy": "SIZE_BASED_WRAP", "fsdp_min_num_params": 1_700_000}}, {}),
    "wrapped": ({"fsdp_config": {"fsdp_activation_checkpointing": True}}, {}),
}  # fmt: skip

# These are the ones that CI runs.
SMALL = """
    llama-trainer  qwen3-trainer-lora-checkpointed-padded  wide-sft-fp32  llama-sft-lora-checkpointed  llama-dpo-lora
    llama-trainer-lora-reentrant  gemma2-trainer-sdpa  llama-sft-lora-head  llama-sft-ddp  llama-sft-fsdp2
"""
OTHERS = """
    llama-trainer-fp32-accumulating  llama-trainer-pure-eager  llama-trainer-smoothed  llama-trainer-evaluated-metrics
    llama-trainer-lora-reentrant-hooked  llama-trainer-lora-nonreentrant  llama-trainer-lora-dora
    llama-trainer-renamed  llama-trainer-lora-liger  llama-trainer-lora-4bit-prepared-checkpointed
    llama-trainer-lora-4bit-checkpointed  mistral-trainer-padded  qwen2-trainer  qwen2-trainer-eager-lora
    gemma-trainer  gemma2-trainer  gemma3-trainer  phi3-trainer  olmo2-trainer  mixtral-trainer
    qwen3moe-trainer-lora-undropped  gptoss-trainer-eager  wide-sft  llama-sft-pure-nll-lone  llama-sft-lora-reentrant
    llama-sft-lora-nonreentrant  llama-sft-lora-trl4bit  llama-sft-lora-trl4bit-pure-checkpointed  llama-sft-packed
    llama-sft-flat  llama-sft-flat-lone  llama-sft-lone-rounded  llama-sft-lora-liger  llama-sft-nll-smoothed
    llama-sft-dft  llama-sft-selective  llama-sft-evaluated-metrics-nll  llama-sft-evaluated  gemma2-sft-eager
    gemma3-sft-packed  qwen3moe-sft-checkpointed  llama-dpo  wide-dpo-fp32-checkpointed
    llama-dpo-pure-lora-checkpointed  llama-dpo-lora-trl4bit  llama-dpo-precomputed  llama-dpo-lora-fusing
    llama-dpo-lora-head  llama-kto  llama-kto-lora-checkpointed  llama-kto-precomputed  llama-reward
    llama-reward-lora-checkpointed  llama-reward-lora-trl4bit  llama-cpo  llama-orpo-lora-checkpointed
    llama-trainer-ddp  llama-sft-lora-checkpointed-ddp  llama-trainer-fsdp1  llama-sft-lora-checkpointed-fsdp1
    llama-trainer-fsdp1-wrapped  llama-trainer-lora-fsdp1-wrapped  llama-trainer-lora-fsdp1-original-wrapped
    qwen3-sft-liger  gemma3-sft  llama-dpo-fsdp1  gemma3-sft-fsdp1  llama-trainer-fsdp2  qwen2-sft-checkpointed-fsdp2
    llama-sft-lora-checkpointed-fsdp2  llama-trainer-fsdp2-wrapped  llama-dpo-fsdp2  llama-dpo-lora-fsdp2
    olmo2-trainer-checkpointed-fsdp2  gemma3-sft-fsdp2  qwen2-trainer-lora-liger-fsdp2
    llama-sft-lora-trl4bit-stored-fsdp2  qwen2-trainer-fsdp1-sized  qwen2-trainer-fsdp1-original-sized
    llama-trainer-fsdp2-sized
"""


def merged(job: Json, more: Json) -> Json:
    nested: dict[str, Any] = {key: job[key] | more[key] for key in more if isinstance(job.get(key), dict)}
    return job | more | nested


def has_releases(versions: Json, words: list[str]) -> bool:
    needs = [need for word in words for need in WORDS[word][1].items()]
    return all(versions[library] in SpecifierSet(releases) for library, releases in needs)


def case_named(name: str, versions: Json) -> Json | None:
    """The case that a name's words spell, or None if these versions cannot run it on the CPU."""
    family, *words = name.split("-")
    if unknown := [word for word in words if word not in WORDS] + [family] * (family not in MODELS):
        raise ValueError(f"{name}: `{unknown[0]}` is no model or word of bench/release_check/jobs.py")
    model, overrides, first_transformers = MODELS[family]
    job = functools.reduce(merged, (WORDS[word][0] for word in words), STEP)
    if versions["transformers"] not in SpecifierSet(f">={first_transformers}") or not has_releases(versions, words):
        return None
    return {"id": name, "model": model, "model_overrides": TINY | overrides, "job": job, **SHORT}


def shrunk(case: Json, versions: Json) -> Json | None:
    """A case for a card, made tiny and rid of what needs one; or None if these versions cannot run it on the CPU."""
    job = {key: value for key, value in case["job"].items() if key not in FOR_A_CARD}
    words = ["trl4bit" if job["trainer"] != "transformers" else "4bit"] * job.get("load_in_4bit", False)
    words += [job["trainer"]] * (job["trainer"] in WORDS) + ["liger"] * job.get("use_liger_kernel", False)
    job |= {"optim": STEP["optim"], "max_length": STEP["max_length"], **(RANKS if "num_processes" in job else {})}
    if "fsdp_config" in job:
        config = job["fsdp_config"] | FSDP | {"fsdp_offload_params": False, "fsdp_sync_module_states": False}
        job["fsdp_config"] = {key: "FULL_SHARD" if value == "HYBRID_SHARD" else value for key, value in config.items()}
        words.append(f"fsdp{config['fsdp_version']}")
    overrides: Json = next((overrides for model, overrides, _ in MODELS.values() if model == case["model"]), {})
    if job.get("fp16") or "deepspeed" in job or not has_releases(versions, words):
        return None
    return {"id": case["id"], "model": case["model"], "model_overrides": TINY | overrides, "job": job, **SHORT}
