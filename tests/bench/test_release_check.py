"""The parts of the release check that need no PyTorch, and that each of its comparisons can fail."""

import sys
from pathlib import Path

import pytest
from packaging.version import Version

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from bench.harness.events import predicted_rows
from bench.harness.generate import random_cases
from bench.harness.keys import check_keys
from bench.harness.predictions import Memplan, request_of
from bench.harness.rows import PROFILES
from bench.release_check import stacks
from bench.release_check.__main__ import tells_of
from bench.release_check.fields import MODEL, compare_config, compare_launcher
from bench.release_check.jobs import OTHERS, SMALL, case_named, shrunk
from bench.release_check.tensors import LEAST_BYTES, compare_tensors, without_card_only

NEWEST = stacks.known_stacks()["2026-12"]


@pytest.fixture(scope="module")
def asked(build):
    return Memplan(str(build / "memplan"), PROFILES, "A40")


@pytest.fixture(scope="module")
def walked(build):
    return predicted_rows(request_of(case_named("llama-trainer", NEWEST), gpu="A100-80GB"), build / "memplan_events")


def test_the_harness_can_apply_every_job():
    cases = [case_named(name, NEWEST) for name in (SMALL + OTHERS).split()]
    cases += filter(None, (shrunk(case, NEWEST) for case in random_cases(1, 30, True, NEWEST)))
    assert len(cases) > 100
    for case in cases:
        check_keys(case["job"])


def test_a_job_is_left_out_of_a_stack_that_lacks_its_model():
    assert case_named("qwen3-trainer", stacks.known_stacks()["2024-12"]) is None
    with pytest.raises(ValueError, match="`loar`"):
        case_named("llama-trainer-loar", NEWEST)


def test_a_run_like_the_walk_has_no_partings(walked):
    found = compare_tensors({"trace": without_card_only(walked), "mapped": 0}, walked, LEAST_BYTES, 2000)
    assert (found.unmatched, found.peak_percent, found.held_percent) == (0, 0, 0)
    assert found.events > 500


def test_a_tensor_that_only_ran_is_the_first_parting(walked):
    trace = without_card_only(walked)
    at = next(index for index, row in enumerate(trace) if row["phase"] == "backward" and row["action"] == "alloc")
    extra = trace[at] | {"address": "extra", "bytes": "7654321", "name": "unseen"}
    found = compare_tensors({"trace": [*trace[:at], extra, *trace[at:]], "mapped": 0}, walked, LEAST_BYTES, 2000)
    assert found.peak_percent < -10
    assert found.partings[0][0].startswith("backward 1") and "- A     7654321" in found.partings[0][-1]


def test_a_copy_of_the_logits_counts_though_it_moves_no_peak(walked):
    trace = without_card_only(walked)
    at = next(index for index, row in enumerate(trace) if "log_softmax" in row["name"]) + 1
    extra = trace[at] | {"action": "alloc", "address": "extra", "bytes": str(2000 * 50)}
    trace[at:at] = [extra, *(extra | {"action": action} for action in ("free_requested", "free_completed"))]
    found = compare_tensors({"trace": trace, "mapped": 0}, walked, LEAST_BYTES, 2000)
    assert found.logits_percent < -2 < found.peak_percent


def test_a_new_field_and_a_changed_default_are_found(asked):
    defaults = {"brand_new_option": 3, "per_device_train_batch_size": 2, "learning_rate": 1e-3}
    assert list(compare_config("Arguments", {"model": MODEL, "gpu": "A40"}, defaults, asked)) == [
        "Arguments.brand_new_option = 3: it is in no table",
        "Arguments.per_device_train_batch_size = 2: memplan assumes another default",
    ]


def test_a_new_option_of_the_launcher_is_found(asked):
    options = {"--num_machines": True, "--quiet": False, "--brand_new_option": True, "--main_process_port": False}
    assert [line.split(":")[0].split()[-1] for line in compare_launcher(options, asked)] == [
        "--brand_new_option",
        "--main_process_port",
    ]


def test_a_symptom_must_be_in_the_error():
    assert tells_of("element 0 of tensors does not require grad", "RuntimeError: element 0 of tensors does not")
    assert not tells_of("element 0 of tensors does not require grad", "RuntimeError: no tensors")
    assert not tells_of("", "RuntimeError: no tensors")


def test_the_chosen_days_lie_on_both_sides_of_each_boundary(monkeypatch):
    trl = {Version(f"0.{minor}.0"): f"2025-{minor:02}-01" for minor in range(1, 7)}
    monkeypatch.setattr(stacks, "release_days", lambda name: trl if name == "trl" else {Version("1.0"): "2020-01-01"})
    monkeypatch.setattr(stacks, "claimed_boundaries", lambda: {("trl", 0, 2), ("trl", 0, 5)})
    assert stacks.boundary_days() == ["2025-01-01", "2025-02-01", "2025-04-01", "2025-05-01"]


def test_boundaries_are_read_from_the_source():
    assert {("torch", 2, 16), ("trl", 0, 29), ("accelerate", 1, 8)} <= stacks.claimed_boundaries()
