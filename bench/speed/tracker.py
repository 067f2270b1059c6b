"""PyTorch's FSDPMemTracker on fake tensors: requests as JSON Lines in, a peak and its cost for each out.

It runs in the peers' environment. The model is sharded as accelerate would shard it, on a CPU mesh, since the point of
fake tensors is to need no GPU. Imports are not timed.
"""

from __future__ import annotations

import functools
import json
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.initialization import no_init_weights


def sharded_model(request: dict[str, Any], mesh: Any) -> Any:
    # Under mixed precision accelerate keeps fp32 shards.
    dtype = torch.float32 if request["bf16"] else getattr(torch, request["dtype"])
    build: Any = AutoModelForCausalLM.from_config
    with no_init_weights():
        model = build(LlamaConfig(**request["model"] | {"use_cache": False}), dtype=dtype)
    model.tie_weights()
    if request["gradient_checkpointing"]:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    compute = torch.bfloat16 if request["bf16"] else None
    options: dict[str, Any] = {
        "mesh": mesh,
        "mp_policy": MixedPrecisionPolicy(compute, compute, compute),
        "reshard_after_forward": request["fsdp_config"].get("fsdp_reshard_after_forward", True),
    }
    shard: Any = functools.partial(fully_shard, **options)
    for layer in model.model.layers:
        shard(layer)
    tail = [model.model.norm, model.lm_head]
    if model.config.tie_word_embeddings:
        tail.insert(0, model.model.embed_tokens)
    else:
        shard(model.model.embed_tokens)
    shard(tail, reshard_after_forward=False)
    shard(model, reshard_after_forward=None)
    return model.train()


def track(request: dict[str, Any]) -> dict[str, float]:
    dist.init_process_group("fake", rank=0, world_size=request["num_processes"], store=FakeStore())
    mesh = init_device_mesh("cpu", (request["num_processes"],))
    start = time.process_time()
    with FakeTensorMode(allow_non_fake_inputs=True):
        model = sharded_model(request, mesh)
        # Not fused: the tracker would count that step at the unsharded sizes, several times too high.
        optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
        ids = torch.zeros(request["per_device_train_batch_size"], request["max_length"], dtype=torch.int64)

        def step() -> None:
            model(input_ids=ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        # The first step makes the optimizer's state. Tracked, it would also count the unsharded tensors on which
        # DTensor works out its shapes.
        step()
        tracking_starts = time.process_time()
        tracker: Any = FSDPMemTracker(model, optimizer)
        tracker.track_inputs((ids,))
        with tracker:
            step()
    end = time.process_time()
    dist.destroy_process_group()
    peak = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]
    return {"peak": peak, "seconds": end - start, "tracked_seconds": end - tracking_starts}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(track(json.loads(line))), flush=True)
