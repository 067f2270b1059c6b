"""Tells a script that trains in a way that memplan does not follow, so that it is not answered for another job."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .._trainers import TRAINERS
from .observed import Observed
from .values import Call, Place, Symbol

# By the package that a script imports. The more specific come first, since they import those below.
_FRAMEWORKS = {
    "torchtune": "torchtune",
    "torchtitan": "torchtitan",
    "verl": "verl",
    "openrlhf": "OpenRLHF",
    "nemo": "NeMo",
    "nemo_automodel": "NeMo",
    "megatron": "Megatron",
    "litgpt": "LitGPT",
    "llmfoundry": "LLM Foundry",
    "composer": "Composer",
    "colossalai": "Colossal-AI",
    "xtuner": "XTuner",
    "nanotron": "Nanotron",
    "fairseq": "fairseq",
    "fastai": "fastai",
    "ignite": "Ignite",
    **dict.fromkeys(("llama_cookbook", "llama_recipes"), "Llama Cookbook's loop"),
    **dict.fromkeys(("lightning", "pytorch_lightning", "lightning_fabric"), "Lightning"),
    **dict.fromkeys(("mlx", "mlx_lm"), "MLX"),
    **dict.fromkeys(("paddle", "paddlenlp"), "PaddlePaddle"),
    **dict.fromkeys(("mindspore", "mindnlp"), "MindSpore"),
    "tunix": "Tunix",
    **dict.fromkeys(("keras", "keras_hub", "keras_nlp", "tf_keras"), "Keras"),
    "flax": "Flax",
    **dict.fromkeys(("jax", "optax", "kauldron", "levanter"), "JAX"),
    "tensorflow": "TensorFlow",
}
_OF_TOKENIZERS = ("tokenizers", "sentencepiece")  # their trainers make a vocabulary
_OPTIMIZERS = ("torch.optim.", "bitsandbytes.optim.", "deepspeed.initialize", "transformers.AdamW")


def _imports(tree: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], node) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield (node.module or "").partition(".")[0], node


def note_code(seen: Observed, tree: ast.AST, source: str) -> None:
    """A loop may lie in code that the interpreter never reaches, so it is looked for as it is written."""
    for package, node in _imports(tree):
        if package in _FRAMEWORKS:
            seen.frameworks.setdefault(package, Place(source, node))
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "backward":
            seen.sign_of_loop = seen.sign_of_loop or Place(source, node)


def note_call(seen: Observed, path: str, call: Call) -> None:
    if path.rpartition(".")[2] == "backward":
        seen.own_backward = seen.own_backward or call.place
    elif path.startswith(_OPTIMIZERS):
        seen.sign_of_loop = seen.sign_of_loop or call.place


def trainer_class(callee: Symbol) -> str | None:
    """The class's name in TRAINERS, or the whole path of a trainer that is not known. None if it is no trainer."""
    package, *modules = callee.path.split(".")
    if package in _OF_TOKENIZERS or not (callee.name.endswith("Trainer") and callee.name[0].isupper()):
        return None
    # Some of TRL's experiments keep the name of the trainer that they change.
    home = TRAINERS.get(callee.name, "")
    is_variant = (package, modules[:1]) == ("trl", ["experimental"]) and modules[1] not in (home, callee.name)
    return callee.name if home and package not in _FRAMEWORKS and not is_variant else callee.path


def may_differ(callee: Symbol) -> bool:
    """Whether a trainer of a known name comes from a package that may have changed it."""
    return "." in callee.path and not callee.path.startswith(("transformers.", "trl.", "unsloth."))


def named_trainer(class_name: str) -> str:
    framework = _FRAMEWORKS.get(class_name.partition(".")[0])
    return f"the trainer `{class_name}`" + (f", of {framework}," if framework else "")


def way_of_training(seen: Observed) -> tuple[Place, str] | None:
    """Where and by what a script trains, if it has no Trainer."""
    for package, name in _FRAMEWORKS.items():
        if package in seen.frameworks:
            return seen.frameworks[package], f"training with {name}"
    for record in seen.records:
        if record.kind == "model" and record.class_name.startswith(("TF", "Flax")):
            return record.place, f"training with {'Flax' if record.class_name[0] == 'F' else 'TensorFlow'}"
    loop = seen.own_backward or seen.sign_of_loop
    return (loop, "a hand-written training loop") if loop else None
