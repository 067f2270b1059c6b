"""--timeout_ms."""

import json
import os
import sys

import pytest
from jobs import TINY, TINY_MODEL

LONG = TINY | {"model": TINY_MODEL | {"num_hidden_layers": 2000}, "batch_widths": list(range(8, 88, 8))}


def assert_timed_out(done):
    assert (done.returncode, done.stdout, done.stderr) == (4, "", "memplan: timed_out: the time limit passed\n")


@pytest.mark.parametrize("command", ["estimate", "check", "plan"])
def test_a_long_job_ends(memplan, tmp_path, command):
    (tmp_path / "job.json").write_text(json.dumps(LONG))
    assert_timed_out(memplan(command, tmp_path / "job.json", "--gpu_memory", "1GiB", "--timeout_ms", 2))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, opening a named pipe waits for its writer")
@pytest.mark.parametrize("words", [["estimate"], ["explain"], ["calibrate", "--output", "site.json"]])
def test_the_wait_for_a_pipe_ends(memplan, tmp_path, words):
    os.mkfifo(tmp_path / "silent")
    assert_timed_out(memplan(*words, "silent", "--timeout_ms=30", cwd=tmp_path))


def test_the_wait_for_nvidia_smi_ends(memplan, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nexec sleep 60\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    assert_timed_out(memplan("estimate", "--model", "gpt2", "--gpu", "auto", "--timeout_ms", 100, env=env))


def test_in_batch_each_request_has_its_own_time(memplan):
    requests = [LONG | {"id": 1, "gpu": ["A40", "L4", "T4", "H200"] * 64}, TINY | {"id": 2}]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    late, next_one = map(
        json.loads, memplan.output("batch", "--timeout_ms", 500, "--jobs", 1, input=lines).splitlines()
    )
    assert late == {"id": 1, "error": {"message": "the time limit passed", "status": "timed_out"}}
    assert next_one["verdict"] == "fits"


def test_enough_time_changes_nothing(memplan):
    assert memplan.output("list", "gpus", "--timeout_ms", 2**40) == memplan.output("list", "gpus")


@pytest.mark.parametrize("value", ["0", "-5", "1.5", "soon", "9" * 30])
def test_the_limit_is_a_positive_number(memplan, value):
    assert "--timeout_ms must be" in memplan.refusal("batch", "--timeout_ms", value)
