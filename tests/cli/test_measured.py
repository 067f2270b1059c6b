"""memplan against real runs: every bar of docs/contributing/measuring.md."""

import json
import subprocess
import sys

import pytest
from count_measured import count_traits
from harness.predictions import request_of
from harness.rows import read_rows

RESERVED_MISS = "trace-dpo-fsdp1-offload"
REPORT_MISS = "case-001-8bit-device-map"
KNOWN_MISSES = {RESERVED_MISS: "reserved", REPORT_MISS: "reports"}  # in docs/accuracy.md


def score(memplan, root, *words):
    command = [sys.executable, root / "bench/score.py", "--memplan", memplan.path, *words]
    return subprocess.run(command, capture_output=True, text=True, env=memplan.env, check=False)


@pytest.mark.parametrize(
    "rows", ["measured/*.jsonl", "field/published.jsonl", "field/reports.jsonl", "field/logs.jsonl"]
)
def test_meets_every_bar(memplan, root, rows):
    files = sorted((root / "tests/data").glob(rows))
    assert files
    scored = score(memplan, root, *files, "--skip", f"^({'|'.join(KNOWN_MISSES)})$")
    assert scored.returncode == 0, scored.stdout + scored.stderr


def missed_bars(memplan, root, row):
    scored = score(memplan, root, *(root / "tests/data").glob("*/*.jsonl"), "--only", f"^{row}$")
    short = [line.split()[1] for line in scored.stdout.splitlines() if line.startswith("SHORT")]
    return [name for name in short if name != "allocated"]  # one row is its own median


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="a known miss")
@pytest.mark.parametrize(("row", "bar"), KNOWN_MISSES.items())
def test_a_known_miss_meets_its_bar(memplan, root, row, bar):
    assert bar not in missed_bars(memplan, root, row)


@pytest.mark.parametrize(("row", "bar"), KNOWN_MISSES.items())
def test_a_known_miss_misses_no_other_bar(memplan, root, row, bar):
    assert set(missed_bars(memplan, root, row)) <= {bar}


def test_the_known_misses_do_not_grow(memplan, root):
    rows = {row["id"]: row for file in (root / "tests/data").glob("*/*.jsonl") for row in read_rows(file)}
    reserved, report = memplan.batch(request_of(rows[name]) for name in (RESERVED_MISS, REPORT_MISS))
    measured = max(phase["peak_reserved"] for phase in rows[RESERVED_MISS]["measured"]["phases"])
    assert abs(reserved["gpu"]["peak_reserved"] / measured - 1) <= 0.303
    assert report["gpu"]["required"] <= 59 * 2**30


def test_no_job_that_failed_under_a_limit_would_be_offered_as_a_plan(memplan, root, tmp_path):
    rows = [row for file in sorted((root / "tests/data/measured").glob("*.jsonl")) for row in read_rows(file)]
    failed = [row for row in rows if "allocator_limit" in row and row["measured"]["outcome"] != "ran"]
    said_to_fit = [
        request
        for request, result in zip(map(request_of, failed), memplan.batch(map(request_of, failed)), strict=True)
        if result["verdict"] == "fits"
    ]
    assert len(failed) > 20
    for request in said_to_fit:
        (tmp_path / "job.json").write_text(json.dumps(request))
        plans = json.loads(memplan.output("plan", tmp_path / "job.json", "--json"))["plans"]
        assert all(plan["changes"] for plan in plans)


def test_the_counts_of_measured_runs_are_current(build, root):
    assert json.loads((root / "libmemplan/data/measured.json").read_text()) == count_traits(build), (
        "run scripts/refresh"
    )


def test_evidence_calls_measured_what_was_measured(memplan, root):
    rows = [row for file in sorted((root / "tests/data/measured").glob("*.jsonl")) for row in read_rows(file)]
    results = memplan.batch(request_of(row) for row in rows if row["measured"]["outcome"] == "ran")
    assert {result["evidence"]["level"] for result in results} == {"measured"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"gpu": "A40"}, "this generation of card"),
        ({"optim": "paged_adamw_8bit"}, "paged optimizers"),
        ({"attn_implementation": "flash_attention_2"}, "FlashAttention"),
        ({"versions": {"transformers": "4.46.0"}}, "transformers 4.46"),
        ({"versions": {"transformers": "6.3.0"}}, "transformers 6.3"),
    ],
)
def test_evidence_names_what_was_not(memplan, root, change, named):
    [result] = memplan.batch([request_of(read_rows(root / "tests/data/measured/core.jsonl")[0]) | change])
    assert result["evidence"]["level"] == "derived"
    assert named in result["evidence"]["note"]


def test_another_release_of_deepspeed_is_derived_only_for_a_job_that_uses_it(memplan, root):
    requests = [request_of(read_rows(root / f"tests/data/measured/{name}.jsonl")[0]) for name in ("deepspeed", "core")]
    results = memplan.batch(each | {"versions": each["versions"] | {"deepspeed": "0.16.3"}} for each in requests)
    assert [result["evidence"]["level"] for result in results] == ["derived", "measured"]
