"""`memplan batch` as a long-lived worker."""

import json
import select
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import TINY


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
