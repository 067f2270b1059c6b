"""A traced frame as a profile holds it."""

from __future__ import annotations

from typing import Any

from .expressions import Expression
from .frames import Frame, Step
from .symbols import NotLearnable
from .tree import Tree

MOST_STEPS = 4000


def decoder_call(frame: Frame, tree: Tree) -> int:
    """Which of the whole model's steps runs the layers."""
    for index, step in enumerate(frame.steps):
        if step.name == "call" and tree.path[tree.layers].startswith(step.arguments[0][1] + "."):
            return index
    raise NotLearnable("no decoder apart from its head")


def _after_decoder(frame: Frame, tree: Tree) -> tuple[list[Step], dict[str, int]]:
    """Trainers call the decoder by itself, so the model's own program is what follows, with a mark at the logits."""
    start = decoder_call(frame, tree)
    call, steps = frame.steps[start], frame.steps[start + 1 :]
    if any(register is None or register >= len(frame.takes) for register in call.inputs):
        raise NotLearnable("a decoder whose inputs are not the batch's")
    last = max(index for index, step in enumerate(steps) if frame.gives["logits"] in step.results)
    while steps[last + 1].name == "drop":
        last += 1
    steps.insert(last + 1, Step("logits", [], [frame.gives["logits"]], []))
    return steps, {
        "hidden": call.results[0] or 0,
        **{name: frame.takes.index(name) for name in ("labels", "input_ids")},
    }


def _read_variables(frame: Frame) -> dict[str, int]:
    """Of several names for one tensor, the one that the loop sets is the one that it carries."""
    return {
        min(names, key=lambda name: (name not in frame.gives, len(name), name)): register
        for register, names in frame.taken.items()
    }


def program_of(frame: Frame, tree: Tree) -> tuple[dict[str, Any], dict[Expression, int]]:
    """With it, the step before which each condition on its tensors can be checked."""
    steps, reads = _after_decoder(frame, tree) if frame.module is tree.model else (frame.steps, _read_variables(frame))
    if len(steps) > MOST_STEPS:
        raise NotLearnable(f"a module of over {MOST_STEPS} ops")
    for step in steps:
        if step.name == "drop":  # a loop's variable goes when it is set
            step.inputs = [register for register in step.inputs if register not in frame.taken]
    kept = [step for step in steps if step.name != "drop" or step.inputs]
    checks = {}
    for condition, count in frame.checks.items():
        before = {id(step) for step in frame.steps[:count]}
        checks[condition] = sum(id(step) in before for step in kept)
    ops = [[step.name, step.results, step.inputs, *step.arguments] for step in kept]
    return {"reads": reads, "ops": ops, "gives": frame.gives}, checks
