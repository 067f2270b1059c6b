"""A run's allocations and frees, recorded or predicted, by phase. Needs no PyTorch."""

from __future__ import annotations

import csv
import difflib
import itertools
import json
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .rows import Json


@dataclass
class Event:
    action: str  # A, F, or R for the late end of a free that waited for other streams
    size: int
    stream: int
    number: int  # of the allocation
    label: str
    live: int  # bytes asked for and not yet freed, after this event

    def __str__(self) -> str:
        stream = f" s{self.stream}" if self.stream else ""
        return f"{self.action} {self.size:>11}{stream} #{self.number} {self.label}".rstrip()


@dataclass
class Stage:
    """One occurrence of a phase."""

    phase: str
    step: int  # the optimizer step, from 1; 0 before training
    batch: int  # the micro-batch within it, from 1
    live_before: int = 0
    peak_allocated: int = 0
    peak_reserved: int = 0
    events: list[Event] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.phase + (f" {self.step}" if self.step else "") + (f".{self.batch}" if self.batch > 1 else "")

    @property
    def live_after(self) -> int:
        return self.events[-1].live if self.events else self.live_before


def next_stage(stages: list[Stage], phase: str) -> Stage:
    last = stages[-1] if stages else Stage("", 0, 0)
    if phase == "forward":
        step, batch = (last.step, last.batch + 1) if last.phase == "backward" else (last.step + 1, 1)
    else:
        step, batch = last.step, last.batch if phase == "backward" else 1
    return Stage(phase, step, batch, last.live_after)


def label_of(row: dict[str, str]) -> str:
    if "where" not in row:
        return f"{row['name']} [{row['shape']}] {row['dtype']}"
    frames = [frame.removeprefix("modeling_").replace(".py:", ":") for frame in row["where"].split(" < ")]
    return " < ".join([frames[0], *(frame.rpartition(":")[0] for frame in frames[1:2])])


def read_stages(rows: Iterable[dict[str, str]]) -> list[Stage]:
    """Reads a recorded trace, or the output of memplan_events."""
    stages: list[Stage] = []
    blocks: dict[str, tuple[int, str]] = {}
    live = count = 0
    previous = ("", "")
    for row in rows:
        if not stages or row["phase"] != stages[-1].phase:
            stages.append(next_stage(stages, row["phase"]))
        stage, action, address, size = stages[-1], row["action"], row["address"], int(row["bytes"])
        stage.peak_allocated = max(stage.peak_allocated, int(row.get("allocated", 0)))
        stage.peak_reserved = max(stage.peak_reserved, int(row.get("reserved", 0)))
        letter = ""
        if action == "alloc":
            letter, count, live = "A", count + 1, live + size
            blocks[address] = (count, label_of(row))
        elif action == "free_requested":
            letter, live = "F", live - size
        elif action == "free_completed" and previous != ("free_requested", address):
            letter = "R"
        if letter:
            stage.events.append(Event(letter, size, int(row["stream"]), *blocks[address], live))
        previous = (action, address)
    return stages


def predicted_rows(request: Json, tool: Path) -> list[dict[str, str]]:
    answer = subprocess.run([tool], input=json.dumps(request), capture_output=True, text=True, check=False)
    if answer.returncode:
        sys.exit(answer.stderr.strip() or f"{tool} ended with status {answer.returncode}")
    return list(csv.DictReader(answer.stdout.splitlines()))


def predicted_stages(request: Json, tool: Path) -> list[Stage]:
    return read_stages(predicted_rows(request, tool))


def differences(old: list[Any], new: list[Any]) -> list[tuple[int, int, int, int]]:
    """The ranges (old start, old end, new start, new end) in which two lists differ."""
    shorter = min(len(old), len(new))
    head = next((i for i in range(shorter) if old[i] != new[i]), shorter)
    tail = next((i for i in range(shorter - head) if old[-1 - i] != new[-1 - i]), shorter - head)
    matcher = difflib.SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail], autojunk=False)
    return [(a + head, b + head, c + head, d + head) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal"]


def with_frees_sorted(events: list[Event]) -> list[Event]:
    """The order within a run of frees changes nothing in the allocator."""
    runs = itertools.groupby(events, key=lambda event: event.action)
    return [e for action, run in runs for e in (sorted(run, key=lambda e: e.size) if action == "F" else run)]
