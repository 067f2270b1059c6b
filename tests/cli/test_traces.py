"""The walk against PyTorch's own traces, event by event. `bench/diff_trace.py ID` shows where they part."""

import functools

import pytest
from diff_trace import count_unmatched, predicted_stages, recorded_stages, request_of
from harness.rows import PROFILES, ROOT, read_rows

TRACES = ROOT / "tests/data/traces"
NAMES = sorted(path.name.removesuffix(".csv.gz") for path in TRACES.glob("*.csv.gz"))
# The most events that may stay unmatched, and why some do.
KNOWN_MISSES = {
    "trace-full-dpo": (336, "the entropy's chunks after the third repeat it, and are not walked"),
    "trace-full-liger": (900, "the loss's chunks after the third are not walked, and each frees its logits early"),
    "trace-full-fsdp2": (30, "chunk_cat's table of at most 1 MiB is not modelled"),
    "trace-full-fsdp2-offload": (30, "chunk_cat's table of at most 1 MiB is not modelled"),
}


@pytest.fixture(scope="module")
def unmatched(build):
    rows = {row["id"]: row for row in read_rows(ROOT / "tests/data/measured/core.jsonl")}

    @functools.cache
    def count(name):
        recorded = recorded_stages(rows[name], TRACES)
        predicted = predicted_stages(request_of(rows[name], PROFILES), build / "memplan_events")
        by_name = {stage.name: stage for stage in predicted}
        if sum(len(stage.events) for stage in recorded) < 1000:
            pytest.fail("the trace was not read")
        return sum(count_unmatched(stage, by_name[stage.name]) for stage in recorded)

    return count


def expecting_misses(name):
    if name not in KNOWN_MISSES:
        return name
    return pytest.param(name, marks=pytest.mark.xfail(strict=True, raises=AssertionError, reason=KNOWN_MISSES[name][1]))


@pytest.mark.parametrize("name", [expecting_misses(name) for name in NAMES])
def test_the_walk_has_the_events_of_the_trace(unmatched, name):
    assert unmatched(name) == 0


@pytest.mark.parametrize("name", KNOWN_MISSES)
def test_a_known_miss_does_not_grow(unmatched, name):
    assert unmatched(name) <= KNOWN_MISSES[name][0]
