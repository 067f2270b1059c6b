"""Compares the tensors of a run on the CPU with those of memplan's walk."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..harness.events import Event, Stage, differences, read_stages, with_frees_sorted
from ..harness.rows import Json

LEAST_BYTES = 10 * 1024  # above a number for each token and head, of which the walk leaves out most
CONTEXT = 3
LONGEST_PARTING = 24
NOT_COMPARED = (
    "kernels' scratch, workspaces and dequantized weights, and which attention kernel a card picks",
    "streams, and the allocator's rounding and reserve",
    "where loading and offloading put tensors, and the host's memory",
    "fp16's scaler, fused and 8-bit optimizers, FlashAttention, Hub kernels and DeepSpeed",
    "Liger's gradient of a trained head, which it adds in place only on a card",
    "eager experts, whose sizes depend on the routing",
)
# Besides workspaces, what the walk makes inside CUDA's kernels.
CARD_ONLY = re.compile(r"(backward_scratch|kernel_input|expanded_(key|value)_grad)$")


@dataclass
class Comparison:
    held_percent: float = 0  # the walk's error in what is held between steps
    peak_percent: float = 0  # its worst error in a phase's peak
    logits_percent: float = 0  # the same among the tensors that grow with the vocabulary, in a forward pass
    worst_phase: str = ""
    events: int = 0
    unmatched: int = 0
    partings: list[list[str]] = field(default_factory=list)


def without_card_only(rows: list[Json]) -> list[Json]:
    return [row for row in rows if row["category"] != "workspace" and not CARD_ONLY.search(row["name"])]


def sizable(stage: Stage, least: int = LEAST_BYTES) -> list[Event]:
    return list(with_frees_sorted([event for event in stage.events if event.size >= least and event.action != "R"]))


def peaks(stages: list[Stage], held: int, multiple_of: int = 1) -> dict[str, int]:
    found = {}
    for stage in stages:
        found[stage.name] = held
        for event in sizable(stage):
            if event.size % multiple_of == 0:
                held += event.size if event.action == "A" else -event.size
            found[stage.name] = max(found[stage.name], held)
    return found


def partings(real: Stage, walked: Stage, least: int) -> list[tuple[int, list[str]]]:
    """Each place where they part: how many events only one has, and those events after the last that both have."""
    old, new = sizable(real, least), sizable(walked, least)
    found = []
    for a, b, c, d in differences(*([(event.action, event.size) for event in events] for events in (old, new))):
        lines = [f"{real.name}, after {a} of {len(old)} events ('-' only ran, '+' is only predicted):"]
        lines += [f"  {old[i]}  = {new[i + c - a].label}" for i in range(max(a - min(CONTEXT, c), 0), a)]
        lines += [f"- {event}" for event in old[a:b][:LONGEST_PARTING]]
        lines += [f"+ {event}" for event in new[c:d][:LONGEST_PARTING]]
        found.append((b - a + d - c, lines))
    return found


def compare_tensors(ran: Json, predicted: list[Json], least: int, vocabulary: int) -> Comparison:
    real, walked = read_stages(ran["trace"]), read_stages(without_card_only(predicted))
    held = next(stage.live_after for stage in walked if stage.phase == "prepare")
    by_name = {stage.phase if stage.phase == "evaluate" else stage.name: stage for stage in walked}
    pairs = [(stage, by_name.get(stage.phase if stage.phase == "evaluate" else stage.name)) for stage in real[2:]]
    really_held = real[1].live_after + ran["mapped"]
    real_peaks, walked_peaks = peaks(real[2:], really_held), peaks(walked[2:], held)
    # In a tiny job the logits seldom set the peak, and in a real one they often do.
    real_logits, walked_logits = (peaks(stages[2:], 0, vocabulary) for stages in (real, walked))
    real_step, walked_step = (next(each for each in stages if each.phase == "optimizer") for stages in (real, walked))
    comparison = Comparison(held_percent=100 * (walked_step.live_after / (real_step.live_after + ran["mapped"]) - 1))
    for old, new in pairs:
        new = new or Stage(old.phase, old.step, old.batch)
        error = 100 * (walked_peaks.get(new.name, 0) / real_peaks[old.name] - 1)
        if abs(error) > abs(comparison.peak_percent):
            comparison.peak_percent, comparison.worst_phase = error, old.name
        if old.phase == "forward" and real_logits[old.name] > 0:
            error = 100 * (walked_logits.get(new.name, 0) / real_logits[old.name] - 1)
            comparison.logits_percent = max(comparison.logits_percent, error, key=abs)
        comparison.events += len(sizable(old, least))
        for count, lines in partings(old, new, least):
            comparison.unmatched += count
            comparison.partings.append(lines)
    return comparison
