"""Runs one rank of a distributed job: among real ones on the same card, or with PyTorch's fake group for them."""

from __future__ import annotations

import datetime
import functools
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import yaml

from .keys import ACCELERATE_KEYS
from .rows import Json, splits_at_load


def is_distributed(job: Json) -> bool:
    return "deepspeed" in job or splits_at_load(job) or job.get("distributed_type", "NO") != "NO"


def join_process_group(case: Json, scratch: Path) -> None:
    job, rank = case["job"], case.get("rank", 0)
    os.environ.update(launch_environment(job, scratch))
    world = job["num_processes"]
    per_node = world // job.get("num_machines", 1)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world))
    os.environ.update(LOCAL_RANK=str(rank % per_node), LOCAL_WORLD_SIZE=str(per_node))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    if case.get("real_ranks") and "deepspeed" in job:  # it takes that number for its card
        os.environ["LOCAL_RANK"] = "0"
    if case.get("real_ranks"):
        join_real_ranks(job, rank, scratch.parent / f"{case['id'].removesuffix(f'-rank{rank}')}.group")
    else:
        join_fake_ranks(job, rank, case.get("save_checkpoint", False))
    if rank % per_node:
        keep_barriers_on_this_card()
    if "HYBRID" in str(job.get("fsdp_config", {}).get("fsdp_sharding_strategy")):
        shard_within_nodes_of(per_node)


def join_real_ranks(job: Json, rank: int, meeting_place: Path) -> None:
    """NCCL refuses two ranks on one card of one host, so each claims a host of its own, and they talk by sockets."""
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_IB_DISABLE="1", NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    os.environ["ACCELERATE_BYPASS_DEVICE_MAP"] = "true"
    offloads = any(job.get("fsdp_config", {}).get(key) for key in ("fsdp_offload_params", "offload_params"))
    backend = "cuda:nccl,cpu:gloo" if offloads else "nccl"
    patience = datetime.timedelta(minutes=2)
    dist.init_process_group(backend, meeting_place.as_uri(), patience, world_size=job["num_processes"], rank=rank)


def join_fake_ranks(job: Json, rank: int, saves: bool) -> None:
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=rank, world_size=job["num_processes"], store=FakeStore())
    gather_as_nccl_does()
    hand_ddp_buckets_back()
    if saves and "fsdp_config" in job:
        save_shards_alone()


def replace(owner: Any, name: str, function: Any) -> None:
    setattr(owner, name, function)


def launch_environment(job: Json, scratch: Path) -> dict[str, str]:
    """Under torchrun, accelerate finds only its `parallelism_config` in the environment."""
    if "deepspeed" not in job and "distributed_type" in job:
        return accelerate_environment(job, scratch)
    sizes = {key.upper(): str(value) for key, value in job.get("parallelism_config", {}).items()}
    return {**sizes, "ACCELERATE_USE_PARALLELISM_CONFIG": "true"} if sizes else {}


def accelerate_environment(job: Json, scratch: Path) -> dict[str, str]:
    """The variables that `accelerate launch` would set."""
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser
    from accelerate.utils.launch import prepare_multi_gpu_env

    launch = {key: job[key] for key in ACCELERATE_KEYS if key in job}
    launch.update(compute_environment="LOCAL_MACHINE", num_machines=1, main_training_function="main")
    launch["mixed_precision"] = "bf16" if job.get("bf16") else "fp16" if job.get("fp16") else "no"
    (scratch / "launch.yaml").write_text(yaml.safe_dump(launch))
    args = launch_command_parser().parse_args(["--config_file", str(scratch / "launch.yaml"), "train.py"])
    return dict(prepare_multi_gpu_env(_validate_launch_command(args)[0]))


def gather_as_nccl_does() -> None:
    """The fake group copies with an ordinary operator, which minds shapes and records gradients."""
    gather = dist.all_gather_into_tensor

    def flat_gather(output_tensor: Any, input_tensor: Any, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            return gather(output_tensor.view(-1), input_tensor.reshape(-1), *args, **kwargs)

    replace(dist, "all_gather_into_tensor", flat_gather)


def hand_ddp_buckets_back() -> None:
    """DDP reduces each bucket in place; the fake group returns no tensor, so a hook returns the bucket."""
    ddp_init = torch.nn.parallel.DistributedDataParallel.__init__

    def hand_back(_state: Any, bucket: Any) -> Any:
        done: Any = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        ddp_init(self, *args, **kwargs)
        self.register_comm_hook(None, hand_back)

    hand_back.__annotations__ = {}  # DDP rejects any but its own
    replace(torch.nn.parallel.DistributedDataParallel, "__init__", init)


def keep_barriers_on_this_card() -> None:
    """accelerate names the local rank's card in a barrier, and there is only card 0."""
    barrier = dist.barrier

    def on_card_zero(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device_ids"):
            kwargs["device_ids"] = [0]
        return barrier(*args, **kwargs)

    replace(dist, "barrier", on_card_zero)


def shard_within_nodes_of(cards: int) -> None:
    """FSDP1's hybrid strategies take a node's size from the cards that they see."""
    from torch.distributed.fsdp import _init_utils

    make_groups = _init_utils._init_intra_and_inter_node_groups
    replace(_init_utils, "_init_intra_and_inter_node_groups", lambda group, _seen: make_groups(group, cards))


def save_shards_alone() -> None:
    """A sharded checkpoint gathers every rank's plan, which the fake group cannot; write this rank's shards only."""
    from torch.distributed import checkpoint

    replace(checkpoint, "save", functools.partial(checkpoint.save, no_dist=True))
