"""`memplan batch` as a long-lived worker."""

import json
import select
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import TINY, TINY_MODEL

WIDE_MODEL = TINY_MODEL | {"hidden_size": 4096, "intermediate_size": 500_000, "num_hidden_layers": 4}


@pytest.fixture
def worker(memplan):
    command = [memplan.path, "batch", "--jobs", "4"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=memplan.env) as process:
        yield process
        process.kill()


def test_answers_before_the_input_ends(worker):
    for name in ["first", {"nested": [1]}, None]:
        worker.stdin.write(json.dumps(TINY | {"id": name}).encode() + b"\n")
        worker.stdin.flush()
        assert select.select([worker.stdout], [], [], 60)[0]
        assert json.loads(worker.stdout.readline())["id"] == name
    worker.stdin.close()
    assert worker.wait(60) == 0


def test_keeps_order_behind_slow_requests(memplan):
    slow = {"model": "Qwen/Qwen2.5-7B"}
    lines = "".join(json.dumps((slow if i % 150 == 0 else TINY) | {"id": i}) + "\n" for i in range(300))
    answers = memplan.output("batch", "--jobs", 4, input=lines)
    assert [json.loads(line)["id"] for line in answers.splitlines()] == list(range(300))
    assert answers == memplan.output("batch", "--jobs", 1, input=lines)


def test_survives_bad_lines(memplan):
    bad = ["{", "", "[1]", "\udcff\udcfe\udcfd", "\0", "[" * 100_000, json.dumps({"id": "x" * 9_000_000}), '{"id": 7}']
    lines = "\n".join([*bad, json.dumps(TINY) + "\r", json.dumps(TINY)])
    *errors, with_crlf, unterminated = map(json.loads, memplan.output("batch", input=lines).splitlines())
    assert [error["error"]["status"] for error in errors] == ["bad_input"] * len(bad)
    assert errors[-1]["id"] == 7
    assert with_crlf["verdict"] == unterminated["verdict"] == "fits"


@pytest.mark.parametrize(
    ("line", "id"),
    [
        ('{"id":5,"model":"gpt2","gpu":"T4","gpu":"A40"}', "5"),
        ('{"model": {"id": 1}, "note": "\\"id\\": 2,", "id" : 12345678901234567890123}', "12345678901234567890123"),
        ('{"\\u0069d": [1.50,\r{"a": "}"},], /* cut */ "model": ', '[1.50, {"a": "}"} ]'),
        ('\ufeff{"id": None}', "null"),
        ('{"id": 5 5}', None),
        ('{"id": 5\0}', None),
        ('{"id": 12', None),
        ('[{"id": 5}]', None),
    ],
)
def test_an_id_comes_back_as_it_was_written(memplan, line, id):
    answer = memplan.output("batch", input=line)
    assert "error" in json.loads(answer)
    assert answer.startswith('{"error"' if id is None else f'{{"id":{id},')


def test_flags_are_defaults(memplan):
    lines = f"{json.dumps({key: TINY[key] for key in TINY.keys() - {'gpu'}})}\n{json.dumps(TINY)}\n"
    answers = memplan.output("batch", "--gpu", "L4", input=lines).splitlines()
    assert [json.loads(answer)["gpu"]["name"] for answer in answers] == ["L4", "A40"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_100000_requests(worker):
    """One request in fifty is walked; the others are refused, which keeps the test quick."""
    fifty = (json.dumps(TINY) + "\n" + '{"model": {}, "lora_r": -1}\n' * 49).encode()

    def peak_kib_after(count):
        for _ in range(count // 50):
            worker.stdin.write(fifty)
            worker.stdin.flush()
            assert sum(b'"verdict"' in worker.stdout.readline() for _ in range(50)) == 1
        return int(Path(f"/proc/{worker.pid}/status").read_text().split("VmHWM:")[1].split()[0])

    early = peak_kib_after(10_000)
    assert peak_kib_after(90_000) - early < 2048


@pytest.mark.parametrize("key", ["max_length", "per_device_train_batch_size", "lora_dropout", "bf16", "gpu_memory"])
def test_nan_is_bad_input(memplan, key):
    (answer,) = memplan.batch([TINY | {key: float("nan")}])
    assert answer["error"]["status"] == "bad_input"
    assert answer["error"]["message"].startswith(f"request:1: {key}: ")


def test_nan_passes_where_it_cannot_matter(memplan):
    assert memplan.batch([TINY | {"learning_rate": float("nan")}])[0]["verdict"] == "fits"


def test_a_refusal_lists_its_keys(memplan):
    refused, wrong = memplan.batch([TINY | {"torch_compile": True, "optim": "lomo"}, TINY | {"lora_r": -1}])
    assert refused["error"]["status"] == "unsupported"
    assert {each["key"] for each in refused["error"]["refusals"]} == {"torch_compile", "optim"}
    assert "refusals" not in wrong["error"]
    (in_the_walk,) = memplan.batch([TINY | {"trainer": "reward", "use_liger_kernel": True}])
    reason = "Liger on a reward model is not modelled"
    assert in_the_walk["error"]["refusals"] == [{"key": "use_liger_kernel", "reason": reason}]


def test_a_launch_command_lies_under_the_other_keys(memplan):
    words = ["torchrun", "--nproc_per_node", 2, "train.py", "--max_length", "32", "--lora_r", 4]
    as_words, as_text = memplan.batch([TINY | {"command": words}, TINY | {"command": " ".join(map(str, words))}])
    for answer in (as_words, as_text):
        given = {entry["key"]: entry["value"] for entry in answer["given"]}
        assert (given["num_processes"], given["lora_r"], given["max_length"]) == (2, 4, 64)
        assert answer["verdict"] == "tight"  # its script was not read


@pytest.mark.parametrize(
    "wrong",
    [
        *({"command": command} for command in ["", [], 5, [["python"]], {"a": 1}]),
        *({"gpu": cards} for cards in [[], [1], ["L4"] * 257]),
        {"node": ["g5.2xlarge"], "gpu": ["L4"]},
    ],
)
def test_a_wrong_command_or_list_is_named(memplan, wrong):
    (answer,) = memplan.batch([TINY | wrong])
    assert answer["error"]["message"].startswith(f"request:1: {next(iter(wrong))}: ")


@pytest.mark.parametrize(
    "job",
    [
        {"attn_implementation": "sdpa", "use_liger_kernel": True},
        {"tool": "axolotl", "bf16": True, "versions": {"torch": "2.2.2"}},
        {"fsdp": "full_shard auto_wrap"},
        # These ask how large the card is.
        {"model": WIDE_MODEL, "device_map": "sequential", "visible_gpus": 4},
        {
            "model": TINY_MODEL | {"vocab_size": 800_000, "hidden_size": 4096},
            "deepspeed": {"zero_optimization": {"stage": 2}},
            "bf16": True,
        },
    ],
)
def test_a_list_of_machines_gets_what_each_would_alone(memplan, job):
    job = {key: value for key, value in TINY.items() if key != "gpu"} | job
    lists = {
        "gpu": ["A100-40GB", "A100-80GB", "A100-40GB", "H100", "H200", "V100-32GB", "V100-16GB", "nothing"],
        "node": ["p4de.24xlarge", "p4d.24xlarge", "a2-highgpu-1g", "nc48ads_a100_v4", "nowhere"],
    }
    for key, names in lists.items():
        together, *alone = memplan.batch([job | {key: names, "id": 1}, *(job | {key: name} for name in names)])
        assert together == {"id": 1, "answers": alone}
        assert ("verdict" in alone[0], "error" in alone[-1]) == (True, True)
