"""Gives a trainer an optimizer that is a tool's own, built by that tool's code."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from .keys import LLAMAFACTORY_OPTIMIZER_KEYS, pick
from .rows import Json


def axolotl_muon(trainer: Any, job: Json) -> Any:
    options = {"lr": trainer.args.learning_rate, "weight_decay": trainer.args.weight_decay}
    if job.get("num_processes", 1) > 1:
        mesh = torch.distributed.init_device_mesh("cuda", (job["num_processes"],), mesh_dim_names=("dp_shard",))
        factory = importlib.import_module("axolotl.contribs.mit.muon.dist_muon").DistMuonOptimizerFactory()
        return factory(trainer.model, trainer.args, device_mesh=mesh, **options)
    factory = importlib.import_module("axolotl.contribs.mit.muon").MuonOptimizerFactory()
    return factory(trainer.model, trainer.args, **options)


def llamafactory_optimizer(trainer: Any, job: Json) -> Any:
    arguments = importlib.import_module("llamafactory.hparams").FinetuningArguments
    create = importlib.import_module("llamafactory.train.trainer_utils").create_custom_optimizer
    return create(
        trainer.model, trainer.args, arguments(finetuning_type="full", **pick(job, LLAMAFACTORY_OPTIMIZER_KEYS))
    )


def use_tools_optimizer(trainer: Any, job: Json) -> None:
    """As the tools do, it is built when the trainer asks for one."""
    if job.get("optim") != "muon" and not pick(job, LLAMAFACTORY_OPTIMIZER_KEYS):
        return
    build = axolotl_muon if job.get("optim") == "muon" else llamafactory_optimizer

    def create_optimizer(*_: Any, **__: Any) -> Any:
        if trainer.optimizer is None:
            trainer.optimizer = build(trainer, job)
        return trainer.optimizer

    trainer.create_optimizer = create_optimizer
