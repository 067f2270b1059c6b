"""The bars, and the marks that one answer earns against them. Needs no PyTorch."""

from __future__ import annotations

import math

from .predictions import dig
from .rows import Json, uses_deepspeed

Mark = float | bool  # a signed error in percent, or right and wrong

# The largest allowed |error| in percent: at the median, at the 95th percentile, at worst.
ERROR_BARS: dict[str, tuple[float, float, float]] = {
    "allocated": (0.25, 1, 3),
    "deepspeed": (1, 3, 8),
    "unsloth": (3, 10, 10),
    "phases": (0.5, 3, 10),
    "reserved": (2, 8, 20),
    "host": (4, 12, 25),
    "outside": (6, 12, 20),
    "epoch": (5, 5, 5),
    "published": (2, 6, 12),
}
# The least share of right answers, in percent.
SHARE_BARS = {"outcome": 100, "limit": 90, "safe": 100, "roomy": 80, "reports": 100, "explain": 100}
ROOMY_ON_A100 = 55 * 2**30
TENSOR_SIZE_PERCENT = 0.5
LEAST_SHARE_OF_PEAK = 1 / 20  # a phase that holds less is not scored


def error(predicted: int | None, measured: int) -> float:
    return math.inf if predicted is None else 100 * (predicted / measured - 1)


def shows(findings: list[Json], symptom: str) -> bool:
    return any(symptom.lower() in finding.get("symptom", "").lower() for finding in findings)


def explains(row: Json, causes: list[Json]) -> bool:
    if not causes:
        return False
    if "symptom" in row["expect"]:
        return shows(causes[:1], row["expect"]["symptom"])
    return abs(error(dig(causes[0], "tensor", "bytes"), row["expect"]["tensor_bytes"])) < TENSOR_SIZE_PERCENT


def meets_report(expect: Json, result: Json) -> bool:
    failed = dig(result, "gpu", "failed_allocation", "bytes")
    return (
        result.get("verdict") in expect["verdict"]
        and ("symptom" not in expect or shows(result.get("findings", []), expect["symptom"]))
        and ("tried_to_allocate" not in expect or abs(error(failed, expect["tried_to_allocate"])) < TENSOR_SIZE_PERCENT)
        and ("trainable" not in expect or dig(result, "parameters", "trainable") == expect["trainable"])
    )


def judge_published(measured: Json, result: Json) -> list[tuple[str, Mark]]:
    after_loading = [phase["peak_allocated"] for phase in result.get("phases", []) if phase["phase"] != "load"]
    allowed = ("fits",) if measured["peak_allocated"] < ROOMY_ON_A100 else ("fits", "tight")
    return [
        ("published", error(max(after_loading, default=None), measured["peak_allocated"])),
        ("outcome", result.get("verdict") in allowed),
    ]


def judge_sizes(row: Json, result: Json) -> list[tuple[str, Mark]]:
    measured, deepspeed = row["measured"], uses_deepspeed(row)

    def peak(key: str, name: str | None = None) -> int:
        return int(max(phase[key] or 0 for phase in measured["phases"] if name in (None, phase["phase"])))

    allocated = peak("peak_allocated")
    predicted = {phase["phase"]: phase["peak_allocated"] for phase in result.get("phases", [])}
    names = {p["phase"] for p in measured["phases"] if p["peak_allocated"] > allocated * LEAST_SHARE_OF_PEAK}
    marks: list[tuple[str, Mark]] = [
        ("deepspeed" if deepspeed else "allocated", error(dig(result, "gpu", "peak_allocated"), allocated)),
        ("reserved", error(dig(result, "gpu", "peak_reserved"), peak("peak_reserved"))),
        ("phases", max((error(predicted.get(name), peak("peak_allocated", name)) for name in sorted(names)), key=abs)),
    ]
    if row["job"].get("use_unsloth"):  # compiled layers are followed only where the peak lies
        return [("unsloth", marks[0][1])]
    if "lengths" in row:  # the reserved peak and the phases follow the order of the batches
        return [("epoch", marks[0][1])]
    if peak("host_private_peak") and not row.get("trace"):  # a trace is kept in the same memory
        nccl = dig(result, "host", "nccl") if row.get("real_ranks") else 0  # the fake process group has none
        marks.append(("host", error(dig(result, "host", "rank_peak"), peak("host_private_peak") - (nccl or 0))))
    # NCCL's sockets are not a real job's buffers
    alone = "distributed_type" not in row["job"] and not deepspeed and not row.get("real_ranks", row.get("ranks"))
    if measured.get("outside_allocator") and alone:
        marks.append(("outside", error(dig(result, "gpu", "outside_allocator"), measured["outside_allocator"])))
    return marks


def judge(row: Json, result: Json) -> list[tuple[str, Mark]]:
    verdict = result.get("verdict")
    if "expect" in row:
        return [("reports", meets_report(row["expect"], result))]
    if "measured" not in row:
        raise ValueError(f"{row['id']} is not measured yet")
    measured = row["measured"]
    if measured["outcome"] == "crashed":
        if not measured.get("symptom"):
            raise ValueError(f"{row['id']} crashed: add a fragment of its error as measured.symptom")
        return [("outcome", verdict == "will_crash" and shows(result.get("findings", []), measured["symptom"]))]
    if "allocator_limit" in row:
        if measured["outcome"] == "ran":
            roomy = [("roomy", result["verdict_with_room"] == "fits")] if "verdict_with_room" in result else []
            return [("limit", verdict == "fits"), *roomy]
        on_cards = [result.get("verdict_on_card"), result.get("verdict_without_lengths", "tight")]
        return [("limit", verdict == "gpu_oom"), ("safe", all(each in ("gpu_oom", "tight") for each in on_cards))]
    if measured["outcome"] != "ran":
        return [("outcome", verdict == "gpu_oom")]
    if "request" in row:
        return judge_published(measured, result)
    return [("outcome", verdict == "fits"), *judge_sizes(row, result)]
