"""Checkpoints of zeros, so that a job loads as it really would and nothing has to be downloaded."""

from __future__ import annotations

import contextlib
import hashlib
import json
import struct
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from .dialects import DTYPE_KEY
from .rows import IMAGE_TOKEN_ID, Json

SHARD_BYTES = 5e9
SAFETENSORS_DTYPES = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}


def model_class(images: bool) -> Any:
    return transformers.AutoModelForImageTextToText if images else transformers.AutoModelForCausalLM


def zero_checkpoint(fields: Json, store: Path, images: bool = False) -> Path:
    """The folder of a safetensors checkpoint for this config, written on first use."""
    text = json.dumps([fields, images])
    folder = store / f"model-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    if not folder.exists():
        renamed = {DTYPE_KEY if key == "dtype" else key: value for key, value in fields.items()}
        staging = Path(tempfile.mkdtemp(dir=store))
        (staging / "config.json").write_text(json.dumps(renamed))
        config = transformers.AutoConfig.from_pretrained(staging)
        if images:
            config.image_token_id = IMAGE_TOKEN_ID
        write_sparse_shards(model_class(images), config, getattr(torch, fields["dtype"]), staging)
        config.save_pretrained(staging)
        with contextlib.suppress(OSError):  # another case wrote the same checkpoint first
            staging.rename(folder)
    return folder


def write_sparse_shards(auto_class: Any, config: Any, dtype: Any, folder: Path) -> None:
    stored = SAFETENSORS_DTYPES[dtype]
    with torch.device("meta"):
        model = auto_class.from_config(config, **{DTYPE_KEY: dtype})
    model.tie_weights()  # transformers 5.0 leaves that out on the meta device
    shards: list[Json] = [{}]
    ends = [0]
    for name, weight in model.named_parameters():
        size = weight.numel() * dtype.itemsize
        if ends[-1] and ends[-1] + size > SHARD_BYTES:
            shards.append({})
            ends.append(0)
        shards[-1][name] = {"dtype": stored, "shape": list(weight.shape), "data_offsets": [ends[-1], ends[-1] + size]}
        ends[-1] += size
    weight_map: dict[str, str] = {}
    for number, (shard, end) in enumerate(zip(shards, ends, strict=True)):
        file_name = f"model-{number:05}.safetensors"
        weight_map.update(dict.fromkeys(shard, file_name))
        header = json.dumps({"__metadata__": {"format": "pt"}, **shard}).encode()
        header += b" " * (-len(header) % 8)
        with (folder / file_name).open("wb") as file:
            file.write(struct.pack("<Q", len(header)) + header)
            file.truncate(8 + len(header) + end)
    index = {"metadata": {"total_size": sum(ends)}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
