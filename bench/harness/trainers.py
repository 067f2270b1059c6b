"""Builds a job's model and trainer as a user's script would."""

from __future__ import annotations

import copy
import importlib
import os
import re
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from .data import collate, dataset_rows, word_tokenizer
from .keys import LOADING_KEYS, QUANTIZATION_KEYS, TRAINER_KEYS, TRL_KEYS
from .rows import STEPS, Json

# A trainer's module, and what the names of its config and its class begin with.
TRL_TRAINERS = {
    "sft": ("trl", "SFT"),
    "dpo": ("trl", "DPO"),
    "kto": ("trl", "KTO"),
    "reward": ("trl", "Reward"),
    "cpo": ("trl.experimental.cpo", "CPO"),
    "orpo": ("trl.experimental.orpo", "ORPO"),
}


def pick(job: Json, keys: tuple[str, ...]) -> Json:
    return {key: copy.deepcopy(job[key]) for key in keys if key in job}


def load_model(job: Json, checkpoint: Path) -> Any:
    options = pick(job, LOADING_KEYS)
    options.update(dtype=getattr(torch, job["dtype"]), attn_implementation=job.get("attn_implementation", "sdpa"))
    if job.get("load_in_4bit") or job.get("load_in_8bit"):
        options["quantization_config"] = transformers.BitsAndBytesConfig(**pick(job, QUANTIZATION_KEYS))
    if job["trainer"] == "reward":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint, num_labels=1, **options)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, **options)
    for name, weight in model.named_parameters():
        if name.endswith((".gate.weight", ".router.weight")) and not weight.is_meta and weight.is_floating_point():
            torch.nn.init.normal_(weight.data)
        if "trainable_modules" in job and not any(re.search(pattern, name) for pattern in job["trainable_modules"]):
            weight.requires_grad_(False)
    return model


def lora_config(job: Json) -> Any:
    if not job.get("use_peft"):
        return None
    targets = job.get("lora_target_modules")  # the defaults, and the list of one, are as in TRL's ModelConfig
    return peft.LoraConfig(
        task_type="SEQ_CLS" if job["trainer"] == "reward" else "CAUSAL_LM",
        r=job.get("lora_r", 16),
        lora_dropout=job.get("lora_dropout", 0.05),
        use_dora=job.get("use_dora", False),
        target_modules="all-linear" if targets == ["all-linear"] else targets,
        target_parameters=job.get("lora_target_parameters"),
        modules_to_save=job.get("lora_modules_to_save"),
    )


def build_trainer(job: Json, checkpoint: Path, output: Path, saves: bool) -> Any:
    options = pick(job, TRAINER_KEYS)
    options.update(output_dir=str(output), max_steps=STEPS, save_strategy="no", report_to=[], disable_tqdm=True)
    if saves:
        options.update(save_strategy="steps", save_steps=STEPS)
    world = int(os.environ.get("WORLD_SIZE", "1"))
    count = job["per_device_train_batch_size"] * job.get("gradient_accumulation_steps", 1) * world * STEPS
    build = plain_trainer if job["trainer"] == "transformers" else trl_trainer
    trainer = build(job, checkpoint, options, count)
    if job.get("compute_metrics"):
        trainer.compute_metrics = lambda _predictions: {}
    return trainer


def plain_trainer(job: Json, checkpoint: Path, options: Json, count: int) -> Any:
    # The arguments come before the model: they switch on RAM-efficient loading and zero.Init.
    args = transformers.TrainingArguments(remove_unused_columns=False, **options)
    model = load_model(job, checkpoint)
    if job.get("prepare_model_for_kbit_training"):
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=args.gradient_checkpointing)
    if job.get("use_peft"):
        autocast = job.get("autocast_adapter_dtype", True)
        model = peft.get_peft_model(model, lora_config(job), autocast_adapter_dtype=autocast)
    padded = job.get("padded", False)
    return transformers.Trainer(
        model, args, train_dataset=dataset_rows(job, count), data_collator=lambda rows: collate(rows, padded)
    )


def trl_trainer(job: Json, checkpoint: Path, options: Json, count: int) -> Any:
    import datasets

    module_name, prefix = TRL_TRAINERS[job["trainer"]]
    module = importlib.import_module(module_name)
    options = {**options, **pick(job, TRL_KEYS)}
    if job["trainer"] in ("dpo", "kto"):  # how the reference model is loaded
        attention = job.get("attn_implementation", "sdpa")
        options["model_init_kwargs"] = {"dtype": job["dtype"], "attn_implementation": attention}
    if job["trainer"] == "sft" and job.get("padding_free") and not job.get("packing"):
        options["max_length"] = None  # TRL refuses a limit here; the rows have that length already
    args = getattr(module, f"{prefix}Config")(**options)
    trainer_class = getattr(module, f"{prefix}Trainer")
    return trainer_class(
        load_model(job, checkpoint),
        args=args,
        train_dataset=datasets.Dataset.from_list(dataset_rows(job, count)),
        processing_class=word_tokenizer(),
        peft_config=lora_config(job),
    )


def evaluation_rows(trainer: Any, job: Json) -> Any:
    rows = trainer.train_dataset
    if "eval_rows" not in job:
        return rows
    return rows[:1] * job["eval_rows"] if isinstance(rows, list) else rows.select([0] * job["eval_rows"])
