"""Made-up data sets in which every sequence that reaches the model is exactly `max_length` tokens long."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from .rows import Json


def word_tokenizer() -> Any:
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "<eos>": 1, "a": 2, "b": 3}, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def random_tokens(length: int) -> list[int]:
    return list(torch.randint(4, 1000, (length,)).tolist())


def dataset_rows(job: Json, count: int) -> list[Json]:
    """Enough of the job's trainer's input for `count` rows of a batch."""
    length = job["max_length"]
    prompt = "a " * (length // 4)
    match job["trainer"]:
        case "transformers":
            ids = random_tokens(length)
            return [{"input_ids": ids, "labels": ids, "attention_mask": [1] * length}] * count
        case "sft" if job.get("packing"):  # two sequences fill a row
            halves = (length // 2, length - length // 2)
            return [{"input_ids": random_tokens(half)} for half in halves] * count
        case "sft":
            return [{"input_ids": random_tokens(length)}] * count
        case "dpo":  # truncation cuts it to length
            return [{"prompt": prompt, "chosen": " a" * length, "rejected": " b" * length}] * count
        case "cpo" | "orpo":  # these truncate by too much, so leave room for the end token and no more
            answer = length - length // 4 - 1
            return [{"prompt": prompt, "chosen": " a" * answer, "rejected": " b" * answer}] * count
        case "kto":
            return [{"prompt": prompt, "completion": " a" * length, "label": row % 2 == 0} for row in range(count)]
        case "reward":
            return [{"chosen_ids": random_tokens(length), "rejected_ids": random_tokens(length)}] * count
    raise ValueError(f"unknown trainer {job['trainer']}")


def collate(rows: list[Json], padded: bool) -> Json:
    batch = {key: torch.tensor([row[key] for row in rows]) for key in rows[0]}
    if padded:  # the last row of every batch is a quarter shorter
        tail = batch["input_ids"].shape[1] // 4
        batch["attention_mask"][-1, -tail:] = 0
        batch["labels"][-1, -tail:] = -100
    return batch
