"""Builds a job's model and trainer as Unsloth's notebooks do. The worker has imported Unsloth first, as it demands."""

from __future__ import annotations

import importlib
import os
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

from .data import collate, dataset_rows, word_tokenizer
from .dialects import in_words_of, trl_classes
from .images import processor_of
from .keys import TRL_KEYS, pick
from .rows import Json


def with_tokenizer(checkpoint: Path, folder: Path) -> Path:
    """Unsloth loads the tokenizer, or the processor, from beside the weights."""
    shutil.copytree(checkpoint, folder, copy_function=os.link)
    sees = hasattr(transformers.AutoConfig.from_pretrained(folder), "vision_config")
    (processor_of({}, checkpoint) if sees else word_tokenizer()).save_pretrained(folder)
    return folder


def load_with_unsloth(job: Json, folder: Path) -> tuple[Any, Any]:
    loader = getattr(importlib.import_module("unsloth"), job.get("unsloth_loader", "FastLanguageModel"))
    checkpointing = job["gradient_checkpointing"] and ("unsloth" if job.get("use_unsloth_gc", True) else True)
    model, tokenizer = loader.from_pretrained(
        str(folder),
        max_seq_length=job["max_length"],
        dtype=getattr(torch, job["dtype"]),
        load_in_4bit=job.get("load_in_4bit", False),
        load_in_8bit=job.get("load_in_8bit", False),
        full_finetuning=not job.get("use_peft"),
        use_gradient_checkpointing=checkpointing,
    )
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        torch.nn.init.normal_(layer.weight.data, std=0.02)  # it takes rows of zeros for untrained tokens, and stops
    if job.get("use_peft"):
        model = loader.get_peft_model(
            model,
            r=job["lora_r"],
            lora_dropout=job["lora_dropout"],
            use_gradient_checkpointing=checkpointing,
            **{
                key.removeprefix("lora_"): job[key]
                for key in ("lora_target_modules", "lora_modules_to_save")
                if key in job
            },
            **pick(job, ("use_dora",)),
        )
    return model, tokenizer


def unsloth_trainer(case: Json, checkpoint: Path, options: Json, count: int) -> Any:
    job = case["job"]
    model, tokenizer = load_with_unsloth(job, with_tokenizer(checkpoint, Path(f"{options['output_dir']}-model")))
    if job["trainer"] == "transformers":
        args = transformers.TrainingArguments(remove_unused_columns=False, **options)
        rows = dataset_rows(case, count)
        return transformers.Trainer(model, args, train_dataset=rows, data_collator=lambda batch: collate(batch, False))
    lengths = case.get("lengths", [job["max_length"] // 2 - 1 if job.get("packing") else job["max_length"]])
    texts = [{"text": " ".join("b" * lengths[index % len(lengths)])} for index in range(2 * count)]
    config_class, trainer_class = trl_classes(job["trainer"])
    return trainer_class(
        model=model,
        tokenizer=tokenizer,
        train_dataset=importlib.import_module("datasets").Dataset.from_list(texts),
        args=config_class(**in_words_of(config_class, options | pick(job, TRL_KEYS)), dataset_num_proc=1),
    )
