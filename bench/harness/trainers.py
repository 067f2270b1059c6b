"""Builds a job's model and trainer as a user's script would."""

from __future__ import annotations

import importlib
import os
import re
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from .checkpoint import model_class
from .data import collate, dataset_rows, word_tokenizer
from .dialects import DTYPE_KEY, in_words_of, loads_reference, tokenizer_argument, trl_classes
from .generating import generating_trainer, prompt_rows
from .images import collate_images, image_rows, processor_of
from .keys import LOADING_KEYS, QUANTIZATION_KEYS, TRAINER_KEYS, TRL_KEYS, pick
from .optimizers import use_tools_optimizer
from .rows import STEPS, Json, generates, has_images
from .unsloth_trainer import unsloth_trainer

# Older releases of PEFT lack these, so they are passed only if the job has them.
LATER_LORA_FIELDS = (
    "lora_target_parameters", "lora_exclude_modules", "lora_rank_pattern", "layers_to_transform",
    "trainable_token_indices", "init_lora_weights", "loftq_config",
)  # fmt: skip


def load_model(job: Json, checkpoint: Path) -> Any:
    options = pick(job, LOADING_KEYS)
    options.update({DTYPE_KEY: getattr(torch, job["dtype"]), **pick(job, ("attn_implementation",))})
    if "distributed_config" in job:
        config_class = importlib.import_module("transformers.distributed").DistributedConfig
        options["distributed_config"] = config_class(**job["distributed_config"])
    if job.get("load_in_4bit") or job.get("load_in_8bit"):
        options["quantization_config"] = transformers.BitsAndBytesConfig(**pick(job, QUANTIZATION_KEYS))
    if job["trainer"] == "reward":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint, num_labels=1, **options)
    else:
        model = model_class(has_images(job)).from_pretrained(checkpoint, **options)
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
        modules_to_save=job.get("lora_modules_to_save"),
        **{key.removeprefix("lora_"): value for key, value in pick(job, LATER_LORA_FIELDS).items()},
    )


def build_trainer(case: Json, checkpoint: Path, output: Path) -> Any:
    job, steps = case["job"], case.get("steps", STEPS)
    options = pick(job, TRAINER_KEYS)
    if options.get("optim") == "muon":  # transformers does not know the word
        del options["optim"]
    options.update(output_dir=str(output), max_steps=steps, save_strategy="no", report_to=[], disable_tqdm=True)
    if case.get("save_checkpoint"):
        options.update(save_strategy="steps", save_steps=steps)
    if "every" in case:
        options.update(save_strategy="steps", save_steps=case["every"], save_total_limit=1)
        options.update(eval_strategy="steps", eval_steps=case["every"])
    world = int(os.environ.get("WORLD_SIZE", "1"))
    count = job["per_device_train_batch_size"] * job.get("gradient_accumulation_steps", 1) * world * steps
    if generates(job):  # one generation may serve several steps, and takes all their prompts at once
        rows = prompt_rows(job, count * job.get("steps_per_generation", 1) + job.get("generation_batch_size", 0))
        return generating_trainer(job, checkpoint, options, rows, lora_config(job))
    if job.get("use_unsloth"):
        return unsloth_trainer(case, checkpoint, options, count)
    build = plain_trainer if job["trainer"] == "transformers" else trl_trainer
    processor = processor_of(job, checkpoint) if has_images(job) else None
    count = max(count, len(case.get("lengths", ())))
    rows = image_rows(case, processor, count) if processor else dataset_rows(case, count)
    trainer = build(job, checkpoint, options, rows, processor)
    use_tools_optimizer(trainer, job)
    if job.get("compute_metrics"):
        trainer.compute_metrics = lambda _predictions: {}
    return trainer


def plain_trainer(job: Json, checkpoint: Path, options: Json, rows: list[Json], processor: Any) -> Any:
    # The arguments come before the model: they switch on RAM-efficient loading and zero.Init.
    args = transformers.TrainingArguments(remove_unused_columns=False, **options)
    model = load_model(job, checkpoint)
    if job.get("prepare_model_for_kbit_training"):
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=args.gradient_checkpointing)
    if job.get("enable_input_require_grads"):
        model.enable_input_require_grads()
    if job.get("use_peft"):
        model = peft.get_peft_model(model, lora_config(job), **pick(job, ("autocast_adapter_dtype",)))
    padded = job.get("padded", False)
    return transformers.Trainer(
        model,
        args,
        train_dataset=rows,
        eval_dataset=rows[: job.get("eval_rows")] if "eval_steps" in options else None,
        data_collator=lambda batch: collate_images(batch, processor, job) if processor else collate(batch, padded),
    )


def trl_trainer(job: Json, checkpoint: Path, options: Json, rows: list[Json], processor: Any) -> Any:
    import datasets

    config_class, trainer_class = trl_classes(job["trainer"])
    options = {**options, **pick(job, TRL_KEYS)}
    if processor:
        options["remove_unused_columns"] = False  # SFT would drop the column of text
    if loads_reference(job["trainer"]):
        options["model_init_kwargs"] = pick(job, ("dtype", "attn_implementation"))
    if job["trainer"] == "sft" and job.get("padding_free") and not job.get("packing"):
        options["max_length"] = None  # TRL refuses a limit here; the rows have that length already
    args = config_class(**in_words_of(config_class, options))
    dataset = datasets.Dataset.from_list(rows)
    if job.get("precompute_ref_log_probs"):  # some releases need a folder for their cache
        dataset.save_to_disk(f"{args.output_dir}/rows")
        dataset = datasets.load_from_disk(f"{args.output_dir}/rows")
    return trainer_class(
        load_model(job, checkpoint),
        args=args,
        train_dataset=dataset,
        eval_dataset=dataset.take(job["eval_rows"]) if "eval_steps" in options else None,
        peft_config=lora_config(job),
        **{tokenizer_argument(trainer_class): processor or word_tokenizer()},
    )


def evaluation_rows(trainer: Any, job: Json) -> Any:
    rows = trainer.train_dataset
    if "eval_rows" not in job:
        return rows
    return rows[:1] * job["eval_rows"] if isinstance(rows, list) else rows.select([0] * job["eval_rows"])
