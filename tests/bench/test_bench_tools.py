"""The scorer and the case generator, against a stand-in for memplan that gives a fixed answer."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness.generate import random_cases
from harness.keys import check_keys
from harness.predictions import request_of
from harness.rows import as_lines, read_rows

ROOT = Path(__file__).resolve().parents[2]
CASE = {"id": "a", "model": "Qwen/Qwen2-0.5B", "model_overrides": {"num_hidden_layers": 2}, "job": {"trainer": "sft"}}
PHASE = {"phase": "forward", "peak_allocated": 1000, "peak_reserved": 2000, "host_private_peak": None}
ROW = {**CASE, "measured": {"outcome": "ran", "phases": [PHASE]}}


@pytest.fixture
def score(tmp_path):
    def run(row, *options, allocated=1000, verdict="fits"):
        answer = {"verdict": verdict, "gpu": {"peak_allocated": allocated, "peak_reserved": 2000}, "phases": [PHASE]}
        memplan = tmp_path / "memplan"
        memplan.write_text(f"#!/bin/sh\nwhile read -r request; do echo '{json.dumps(answer)}'; done\n")
        memplan.chmod(0o755)
        (tmp_path / "rows.jsonl").write_text(as_lines([row]))
        command = [sys.executable, ROOT / "bench/score.py", "rows.jsonl", "--memplan", memplan, *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def test_deepspeed_rows_have_their_own_bar(score):
    assert score(ROW).returncode == 0
    assert "SHORT allocated" in score(ROW, allocated=1005).stdout
    zero = {**ROW, "job": {"deepspeed": {}}}
    assert score(zero, allocated=1005).returncode == 0
    assert score(zero, allocated=1020).returncode == 1


def test_a_failed_job_that_is_told_it_fits_is_unsafe(score):
    failed = {**CASE, "allocator_limit": 900, "measured": {"outcome": "out_of_memory", "phases": []}}
    assert "SHORT safe" in score(failed).stdout
    assert score(failed, verdict="gpu_oom").returncode == 0


def test_recorded_predictions_are_scored_in_place_of_todays(score):
    assert score(CASE, "--record", "first.jsonl", allocated=1100).returncode == 0
    assert "+10.00% a" in score(ROW, "--predictions", "first.jsonl").stdout


def test_a_record_cannot_be_made_late_replaced_or_used_for_another_job(score):
    assert "a prediction comes first" in score(ROW, "--record", "first.jsonl").stderr
    score(CASE, "--record", "first.jsonl")
    assert "File exists" in score(CASE, "--record", "first.jsonl").stderr
    assert "has changed" in score({**ROW, "rank": 1}, "--predictions", "first.jsonl").stderr
    assert "no prediction" in score({**ROW, "id": "b"}, "--predictions", "first.jsonl").stderr


def test_every_row_has_its_own_id_and_a_known_model():
    rows = [row for path in ROOT.glob("tests/data/*/*.jsonl") for row in read_rows(path)]
    assert len({row["id"] for row in rows}) == len(rows) > 0
    assert all("model_type" in request_of(row)["model"] for row in rows)


def test_random_cases_follow_the_seed_and_suit_the_harness():
    cases = random_cases(1, 300)
    assert cases == random_cases(1, 300)
    assert [case["job"] for case in cases] != [case["job"] for case in random_cases(2, 300)]
    for case in cases:
        check_keys(case["job"])
        assert request_of(case)["model"].items() >= case["model_overrides"].items()


def test_the_harness_refuses_a_setting_that_it_would_not_apply():
    with pytest.raises(ValueError, match="packing"):
        check_keys({"trainer": "transformers", "packing": True})
