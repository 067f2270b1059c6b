"""How far each estimator is from the measured runs, and the folded peak from the full walk."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import memplan
from harness.predictions import Memplan
from harness.rows import PROFILES, ROOT, Json, read_rows

from .bars import Bar

TRAINING_PHASES = ("forward", "backward", "optimizer")
FOLDED_BAR = 0.25


@dataclass(frozen=True)
class Run:
    name: str
    request: Json
    result: Json  # memplan's
    measured: Json


def measured_runs(command: str) -> list[Run]:
    """The measured rows that memplan answers."""
    native = Memplan(command, PROFILES, "H200")
    rows = [row for file in sorted(ROOT.glob("tests/data/measured/*.jsonl")) for row in read_rows(file)]
    rows = [row for row in rows if "command" not in row]  # those are recipes, and no requests
    requests = [native.request(row) for row in rows]
    answered = zip(rows, requests, native.batch(requests), strict=True)
    return [Run(row["id"], request, result, row["measured"]) for row, request, result in answered if "gpu" in result]


def percent_off(value: float, truth: float) -> float:
    return abs(value / truth - 1) * 100


def quantile(values: list[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def training_peak(figures: Json) -> int:
    """No peer claims to know what loading and saving hold."""
    return int(max(phase["peak_allocated"] for phase in figures["phases"] if phase["phase"] in TRAINING_PHASES))


def error_row(peer: str, runs: list[Run], peaks: list[float]) -> list[str]:
    """The peer's errors, and memplan's on the same runs."""
    row = [peer, str(len(runs))]
    for values in (peaks, [training_peak(run.result) for run in runs]):
        errors = [percent_off(value, training_peak(run.measured)) for value, run in zip(values, runs, strict=True)]
        row += [f"{quantile(errors, share):.2f} %" for share in (0.5, 1)]
    return row


def folded_error(runs: list[Run]) -> Iterator[Bar]:
    errors = [percent_off(memplan.peak_allocated(run.request), run.result["gpu"]["peak_allocated"]) for run in runs]
    over = sum(error > FOLDED_BAR for error in errors)
    detail = f"{len(runs)} rows, median {quantile(errors, 0.5):.2f} %, {over} over the target"
    yield Bar("`peak_allocated` off the full estimate, worst row", detail, max(errors), "at most", FOLDED_BAR, "%")
