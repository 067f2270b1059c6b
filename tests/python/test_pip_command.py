import json

import memplan
from samples import ROOT, SMALL, TINY

FLAGS = [f"--{key}={value}" for key, value in SMALL.items()]


def test_it_answers_as_the_library_does(python):
    answer = json.loads(python("-m", "memplan", "estimate", "--json", *FLAGS).stdout)
    assert answer["gpu"] == memplan.estimate(SMALL).to_dict()["gpu"]
    assert python("-m", "memplan", "--version").stdout == f"memplan {memplan.__version__}\n"


def test_exit_statuses(python):
    assert python("-m", "memplan", "check", *FLAGS).returncode == 0
    assert python("-m", "memplan", "check", *FLAGS, "--gpu_memory", "2GiB").returncode == 1
    for bad in ("missing.yaml", "missing.py", "--max_lenght=3", "--model=nobody/nothing"):
        done = python("-m", "memplan", "estimate", *FLAGS, bad)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr


def test_batch(python):
    lines = python("-m", "memplan", "batch", input=json.dumps(TINY) + "\n{\n").stdout.splitlines()
    assert [next(iter(json.loads(line))) for line in lines] == ["schema", "error"]


def test_it_reads_a_script(python):
    done = python("-m", "memplan", "estimate", ROOT / "examples/train_lora.py", "--gpu", "L4", "--json")
    assert json.loads(done.stdout) == memplan.estimate(ROOT / "examples/train_lora.py", {"gpu": "L4"}).to_dict() | {
        "given": json.loads(done.stdout)["given"]
    }


def test_it_imports_little(python):
    code = (
        "import sys; old = set(sys.modules); from memplan._command import main; main(); print(*set(sys.modules) - old)"
    )
    imported = set(python("-c", code, "estimate", *FLAGS).stdout.splitlines()[-1].split())
    assert "memplan._native" in imported
    assert not imported & {"json", "typing", "dataclasses", "pathlib", "importlib.metadata", "memplan._script"}
