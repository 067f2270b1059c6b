"""What a request may reach: with --confine, and without."""

import json
import os
import subprocess
import threading

import pytest
from jobs import TINY, TINY_MODEL

ZERO = json.dumps({"zero_optimization": {"stage": 2}, "bf16": {"enabled": "auto"}})
JOB = TINY | {"bf16": True}
SECRET = "hunter2"


@pytest.fixture
def folder(tmp_path):
    """`jobs`, with ways out of it to `outside`, where each file would show its secret in an error."""
    jobs, outside = tmp_path / "jobs", tmp_path / "outside"
    for path in (jobs / "configs/deep", jobs / "model", outside):
        path.mkdir(parents=True)
    (jobs / "configs/ds.json").write_text(ZERO)
    (jobs / "model/config.json").write_text(json.dumps(TINY_MODEL))
    (jobs / "relative").symlink_to("configs/deep")
    (jobs / "absolute.json").symlink_to(jobs / "configs/ds.json")
    (jobs / "out").symlink_to("../outside")
    (jobs / "out.json").symlink_to(outside / "config.json")
    (jobs / "loop").symlink_to("loop")
    (tmp_path / "jobs-too").symlink_to(outside)
    (outside / "config.json").write_text(json.dumps({"model_type": SECRET, "zero_optimization": {"stage": SECRET}}))
    return jobs


def answers(memplan, requests, *flags, **options):
    lines = "".join(json.dumps(JOB | request) + "\n" for request in requests)
    return [json.loads(line) for line in memplan.output("batch", *flags, input=lines, **options).splitlines()]


def given(answer):
    return {entry["key"]: entry["value"] for entry in answer["given"]}


def naming(path):
    """Each way in which a request names a file."""
    return [
        *({key: path} for key in ("deepspeed", "fsdp_config", "site", "row_lengths", "model")),
        {"command": ["accelerate", "launch", "--config_file", path, "train.py"]},
        {"command": ["trl", "sft", "--config", path]},
        {"command": ["axolotl", "train", path]},
        {"command": ["llamafactory-cli", "train", path]},
        {"command": ["bash", path]},
        {"command": ["python", path]},
        {"command": f"source {path}; pip install -r {path}; python train.py"},
        {"command": f"if [ -f {path} ]; then L=32; else L=16; fi; python train.py --lora_r $L"},
    ]


def test_files_under_the_folder_are_read(memplan, folder):
    paths = ["configs/ds.json", "./configs//deep/../ds.json", "relative/../ds.json", "absolute.json"]
    requests = [{"deepspeed": path, "model": "model"} for path in [*paths, f"{folder}/configs/ds.json"]]
    for answer in answers(memplan, requests, "--confine", folder):
        assert given(answer)["deepspeed.zero_optimization.stage"] == 2


def test_nothing_tells_whether_a_file_outside_exists(memplan, folder):
    ways = ["../outside", "configs/../../outside", "out", f"{folder.parent}/outside", f"{folder}-too"]
    paths = [*(f"{way}/config.json" for way in ways), "out.json", "out/../jobs/configs/ds.json", "out", "loop"]
    requests = [request for path in paths for request in naming(path)]
    assert SECRET in json.dumps(answers(memplan, requests[:1], cwd=folder))
    with_file = answers(memplan, requests, "--confine", folder, cwd=folder)
    assert SECRET not in json.dumps(with_file)
    (folder.parent / "outside/config.json").unlink()
    (folder.parent / "outside").rmdir()
    assert answers(memplan, requests, "--confine", folder, cwd=folder) == with_file


def test_with_none_no_file_is_read(memplan, folder):
    requests = [{"model": "gpt2"}, {"deepspeed": "configs/ds.json"}, {"row_lengths": f"{folder}/configs/ds.json"}]
    built_in, relative, absolute = answers(memplan, requests, "--confine", "none", cwd=folder)
    assert built_in["verdict"] == "fits"
    assert "there is no file" in relative["error"]["message"]
    assert "may name no file" in absolute["error"]["message"]


def test_a_link_that_is_swapped_in_leads_nowhere(memplan, folder):
    (folder / "real").mkdir()
    (folder / "real/config.json").write_text(ZERO)
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ("real", "out"):
                os.rename(folder / name, folder / "swapped")
                os.rename(folder / "swapped", folder / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        found = answers(memplan, [{"deepspeed": "swapped/config.json", "model": {}}] * 2000, "--confine", folder)
    finally:
        done.set()
        swapper.join()
    assert len(found) == 2000
    assert SECRET not in json.dumps(found)


def test_no_variable_is_seen(memplan, folder):
    requests = [{"command": "python train.py --lora_r $TOKEN"}, {"model": "~/model"}]
    env = {"TOKEN": SECRET, "HOME": folder}
    echoed, at_home = answers(memplan, requests, env=env)
    assert SECRET in echoed["error"]["message"]
    assert "verdict" in at_home
    unknown, homeless = answers(memplan, requests, "--confine", folder, env=env)
    assert SECRET not in json.dumps(unknown)
    assert "is no file" in homeless["error"]["message"]


def test_this_machine_is_not_examined(memplan, tmp_path):
    smi = tmp_path / "nvidia-smi"
    smi.write_text(f"#!/bin/sh\n: > {tmp_path}/ran\necho 'NVIDIA A40, 46068'\n")
    smi.chmod(0o755)
    requests = [{"gpu": "auto"}, {"node": "auto"}, {"node": "this machine"}]
    for answer in answers(memplan, requests, "--confine", "none", env={"PATH": tmp_path}):
        assert "confined" in answer["error"]["message"]
    assert not (tmp_path / "ran").exists()
    assert answers(memplan, requests[:1], env={"PATH": tmp_path})[0]["gpu"]["name"] == "A40"


def test_the_operators_profiles_and_defaults_lie_anywhere(memplan, folder):
    own = folder.parent / "profiles"
    own.mkdir()
    node = {"format": 1, "kind": "node", "name": "lab", "gpu": "A40", "gpus": 1, "host_memory_gib": 64}
    (own / "lab.json").write_text(json.dumps(node))
    (own / "defaults.yaml").write_text("lora_r: 4\nuse_peft: true\n")
    requests = [{"node": "lab"}, {"site": f"{own}/lab.json"}]
    on_node, prying = answers(memplan, requests, own / "defaults.yaml", "--profiles", own, "--confine", "none")
    assert (on_node["host"]["capacity"], given(on_node)["lora_r"]) == (64 << 30, 4)
    assert "there is no file" in prying["error"]["message"]
    by_variable, _ = answers(memplan, requests, "--confine", "none", env={"MEMPLAN_PATH": own})
    assert "unknown node" in by_variable["error"]["message"]


def test_other_commands_confine_the_whole_job(memplan, folder):
    (folder / "job.json").write_text(json.dumps(JOB))
    assert memplan("check", "job.json", "--confine", folder).returncode == 0
    assert "only files under its folder" in memplan.refusal("check", "out.json", "--confine", folder)
    assert "cannot read" in memplan.refusal("explain", "out.json", "--confine", folder)
    assert memplan("explain", "-", "--confine", "none", input="Killed").returncode == 0
    assert "cannot confine" in memplan.refusal("batch", "--confine", folder / "missing")
    assert "confine" in memplan.refusal("batch", "--confine", "")


@pytest.mark.parametrize("confined", [False, True])
def test_a_request_names_only_regular_files(memplan, folder, confined):
    os.mkfifo(folder / "fifo")
    requests = [request for path in ("fifo", "/dev/stdin", "/dev/zero") for request in naming(path)]
    *found, last = answers(memplan, [*requests, {}], *(["--confine", folder] if confined else []), cwd=folder)
    assert len(found) == len(requests)
    assert "only a regular file" in found[0]["error"]["message"]
    assert "fits" not in [answer.get("verdict") for answer in found]
    assert last["verdict"] == "fits"


def test_standard_input_is_refused_even_if_it_is_a_file(memplan, tmp_path):
    (tmp_path / "queue").write_text(json.dumps(JOB | {"deepspeed": "/dev/stdin"}))
    with open(tmp_path / "queue") as queue:
        done = subprocess.run([memplan.path, "batch"], stdin=queue, capture_output=True, check=True)
    assert "standard input" in json.loads(done.stdout)["error"]["message"]


@pytest.mark.parametrize(
    "words",
    [
        'estimate <(echo "$JOB") --deepspeed <(echo "$ZERO") --json',
        'estimate <(echo "$JOB") --model=<(echo "$MODEL") --json --deepspeed /dev/stdin <<< "$ZERO"',
        'estimate <(echo "$JOB") --json -- python train.py --deepspeed <(echo "$ZERO")',
        'batch --confine none --deepspeed <(echo "$ZERO") <<< "$JOB"',
    ],
)
def test_the_command_line_may_name_pipes(memplan, words):
    env = memplan.env | {"JOB": json.dumps(JOB), "ZERO": ZERO, "MODEL": json.dumps(TINY_MODEL)}
    done = subprocess.run(["bash", "-c", f'"$0" {words}', memplan.path], env=env, capture_output=True, check=True)
    assert given(json.loads(done.stdout))["deepspeed.zero_optimization.stage"] == 2


def test_a_file_on_the_command_line_may_not(memplan, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "job.json").write_text(json.dumps(JOB | {"deepspeed": "fifo"}))
    assert "only a regular file" in memplan.refusal("estimate", tmp_path / "job.json")
