"""A valid job gets an answer, and a slow one a bounded closing plan."""

import json
import subprocess
import sys

import pytest
from jobs import TINY, TINY_MODEL
from results import findings


@pytest.mark.parametrize("name", ["reward-zero2.json", "reward-zero2-offload.json"])
@pytest.mark.parametrize(
    ("zero", "crashes"),
    [({}, True), ({"stage": 1}, False), ({"stage": 1, "overlap_comm": True}, True), ({"stage": 3}, True)],
)
def test_a_second_gradient_crashes_zero_where_it_crashed_deepspeed(memplan, root, name, zero, crashes):
    job = json.loads((root / "tests/data/faults" / name).read_text())
    job["deepspeed"]["zero_optimization"] |= zero
    (result,) = memplan.batch([job | {"model": TINY_MODEL, "enable_input_require_grads": True}])
    assert ("zero-gradient-twice" in findings(result)) == crashes
    assert (result["verdict"] == "will_crash") == crashes


def test_the_jobs_that_once_fell_are_answered(memplan, root):
    faults = root / "tests/data/faults"
    files = [root / "tests/fuzz/once-fell.jsonl", *faults.glob("reward-zero2*.json")]
    jobs = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert [answer.get("error") for answer in memplan.batch(jobs)] == [None] * 9


def test_drawn_jobs_get_through_every_command(root, build):
    command = [sys.executable, root / "tests/fuzz/valid_jobs.py", build, "60", "--seed", "1000000"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "'fits'" in done.stdout and "'will_crash'" in done.stdout


def test_a_job_that_is_slow_to_search_is_sent_to_plan(memplan, root):
    done = memplan("check", root / "tests/data/faults/slow-plan.json")
    assert done.returncode == 1
    assert done.stdout.startswith("Does not fit")
    assert done.stdout.endswith("ask `memplan plan`.\n")


def test_a_slow_job_keeps_the_fix_of_its_crash(memplan):
    deep = TINY | {"model": TINY_MODEL | {"num_hidden_layers": 2000}, "gpu": "T4", "bf16": True}
    deep |= {"versions": {"torch": "2.2.2"}}
    few, many = (findings(each)["bf16-needs-ampere"] for each in memplan.batch([deep | {"model": TINY_MODEL}, deep]))
    assert many["fix"] == few["fix"] != {}
