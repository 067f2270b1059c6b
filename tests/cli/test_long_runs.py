"""What only a long run meets: fragmentation by uneven batches, resuming, and the data loader's workers."""

import json
import re

import pytest
from check_cases import DEEP, FSDP1, WIDE, fsdp, job
from harness.generate import random_cases
from harness.predictions import on_card, request_of, without_lengths
from harness.rows import read_rows
from results import findings, phase

EXPANDABLE = {"pytorch_cuda_alloc_conf": "expandable_segments:True"}


@pytest.fixture(scope="module")
def died(memplan, root):
    """A job that ran out of memory at its seventh step, on a card of the size that it had."""
    row = read_rows(root / "tests/data/measured/uneven.jsonl")[0]
    (limited,) = memplan.batch([request_of(row)])
    return on_card(request_of(row), limited["gpu"]["outside_allocator"])


def test_a_job_that_dies_of_fragmentation_is_told_when_and_what_cures_it(memplan, died):
    result, cured = memplan.batch([died, died | EXPANDABLE])
    (finding,) = (each for each in result["findings"] if each["id"] in ("gpu-oom", "uneven-rows"))
    assert 1 < int(re.search(r"at about step (\d+)", finding["message"])[1]) <= 60
    assert finding["fix"] == EXPANDABLE
    assert result["gpu"]["required"] > result["gpu"]["capacity"] > cured["gpu"]["required"]


def test_with_no_lengths_only_batches_that_are_alike_escape_fragmentation(memplan, died):
    unknown = without_lengths(died) | {"gpu_memory": died["gpu_memory"] + 16 * 2**20}
    uneven, alike = memplan.batch([unknown, unknown | {"pad_to_max_length": True}])
    assert (uneven["verdict"], alike["verdict"]) == ("tight", "fits")
    assert "batches of uneven width" in uneven["summary"]
    assert alike["gpu"]["recommended"] < uneven["gpu"]["recommended"]


def test_a_failing_answer_says_up_to_which_length_the_job_fits(memplan):
    long = job(WIDE, use_peft=True, max_length=8192, gpu_memory="8GiB")
    length = findings(memplan.batch([long])[0])["shorter-rows-fit"]["fix"]["max_length"]
    within, past = memplan.batch(long | {"max_length": each} for each in (length, length * 5 // 4))
    assert within["verdict"] == "fits" and past["verdict"] != "fits"


def test_a_scheduler_is_asked_for_the_recommended_sizes(memplan, root):
    words = [root / "tests/data/faults/size-asked-fails.json"]
    lines, result = memplan.output("estimate", *words, "--format", "slurm"), memplan.estimate(*words)
    gpu, host = (float(re.search(pattern, lines)[1]) for pattern in (r"offer PyTorch ([\d.]+) GiB", r"--mem=(\d+)G"))
    assert 0 <= gpu - result["gpu"]["recommended"] / 2**30 < 0.1
    assert 0 <= host - result["host"]["recommended"] / 2**30 < 1


def test_a_resumed_run_holds_the_optimizers_state_before_its_first_step(memplan):
    fresh, resumed = memplan.batch([job(WIDE), job(WIDE, resume_from_checkpoint="runs/checkpoint-500")])
    state = 2 * 2 * fresh["parameters"]["trainable"]
    gained = phase(resumed, "prepare")["peak_allocated"] - phase(fresh, "prepare")["peak_allocated"]
    assert gained == pytest.approx(state, rel=0.01)
    assert phase(resumed, "prepare")["host_peak"] > state > phase(fresh, "prepare")["host_peak"]


@pytest.mark.parametrize("strategy", ["FULL_SHARD", "NO_SHARD"])
@pytest.mark.parametrize("ending", [{"load_best_model_at_end": True}, {"eval_strategy": "epoch"}])
def test_a_rank_ends_its_run_as_the_first_does(memplan, strategy, ending):
    sharded = fsdp(sharding_strategy=strategy, state_dict_type="SHARDED_STATE_DICT", use_orig_params=False)
    both = job(WIDE, FSDP1, sharded, ending, save_strategy="epoch")
    first, second = memplan.batch(both | {"rank": rank} for rank in (0, 1))
    assert phase(first, "save")["peak_allocated"] == phase(second, "save")["peak_allocated"]


def test_any_job_may_resume_evaluate_and_load_its_best_model(memplan):
    ending = {"resume_from_checkpoint": True, "load_best_model_at_end": True, "save_strategy": "epoch", "rank": None}
    results = memplan.batch(
        request_of(case) | ending | {"eval_strategy": "epoch"} for case in random_cases(seed=4, count=40)
    )
    assert [result["error"] for result in results if "error" in result] == []
    assert {result["phases"][-1]["phase"] for result in results} == {"save"}


def test_cudnns_graphs_widen_the_hosts_margin_only_if_the_peak_comes_with_the_steps(memplan):
    small = job(gpu="H200", max_length=512)
    resumed = job(small, DEEP, resume_from_checkpoint=True)
    results = memplan.batch(each | {"pad_to_max_length": alike} for each in (small, resumed) for alike in (False, True))
    margins = [result["host"]["margin"] for result in results]
    assert margins[0] > margins[1] + 2**30 and margins[2] == margins[3]


def test_loader_workers_count_on_the_host_for_every_rank(memplan):
    results = memplan.batch(job(num_processes=2, dataloader_num_workers=count) for count in (0, 2, 8))
    none, few, many = (result["host"] for result in results)
    assert 0 == none["workers"] < few["workers"] < many["workers"]
    assert many["node_peak"] - none["node_peak"] == pytest.approx(2 * many["workers"], rel=0.01)


@pytest.mark.parametrize("change", [{}, {"num_processes": 4, "dataloader_num_workers": 2}, {"save_strategy": "steps"}])
def test_the_hosts_curve_reaches_its_peak(memplan, tmp_path, change):
    (tmp_path / "job.json").write_text(json.dumps(job(WIDE, change)))
    result = memplan.estimate(tmp_path / "job.json", "--timeline")
    assert max(point["node"] for point in result["timeline"]) == result["host"]["node_peak"]
    assert max(point["host"] for point in result["timeline"]) == result["host"]["rank_peak"]
