"""The command's words, exit statuses and help."""

import json
import os
import re
import subprocess

import pytest
from jobs import EXAMPLE, SMALL


def given(result):
    return {entry["key"]: entry["value"] for entry in result["given"]}


def test_main_job_fits_one_screen(memplan):
    lines = memplan.output("estimate", *EXAMPLE, "--node", "g5.12xlarge").splitlines()
    assert re.fullmatch(r"Does not fit: .* A10G has 22.1 GiB .* runs out while loading\.", lines[0])
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 100


def test_check_gates_on_the_verdict(memplan):
    gpu = memplan.estimate(*SMALL)["gpu"]
    tight = ["--gpu_memory", gpu["required"] + gpu["margin"] // 2]
    assert memplan.estimate(*SMALL, *tight)["verdict"] == "tight"
    for words, status in [
        (["--gpu", "H200", "--strict"], 0),
        (tight, 0),
        ([*tight, "--strict"], 1),
        (["--gpu_memory", "1GiB"], 1),
        (["--gpu", "H200", "--host_memory", "100MiB"], 1),
    ]:
        assert memplan("check", *SMALL, *words).returncode == status, words
    assert "needs a capacity" in memplan.refusal("check", *SMALL)
    assert memplan("estimate", *SMALL, "--gpu_memory", "1GiB").returncode == 0


def test_flags_override_files_wherever_they_stand(memplan, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("max_length: 99\nlora_r: 4\n")
    result = memplan.estimate(*SMALL, "--use_peft", recipe)
    assert (given(result)["max_length"], given(result)["use_peft"]) == (512, True)
    origin = next(entry for entry in result["given"] if entry["key"] == "lora_r")
    assert (origin["source"], origin["line"]) == (str(recipe), 2)


def test_flags_take_the_usual_forms(memplan):
    flags = (
        "--use-peft --lora_target_modules q_proj v_proj --lora_r=2 --gradient_checkpointing false --learning_rate 1e-4"
    )
    settings = given(memplan.estimate(*SMALL, *flags.split()))
    assert settings["lora_target_modules"] == ["q_proj", "v_proj"]
    assert (settings["lora_r"], settings["gradient_checkpointing"]) == (2, False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "--help"),
        (["estimat"], "estimate"),
        (["estimate"], "model"),
        (["estimate", "missing.yaml"], "missing.yaml"),
        (["estimate", *SMALL, "--max_lenght", "3"], "max_length"),
        (["estimate", *SMALL, "--lora_r", "-3"], "lora_r"),
        (["estimate", *SMALL, "--lora_r"], "needs a value"),
        (["estimate", *SMALL, "-j"], "two dashes"),
        (["estimate", *SMALL, "--rank", "64"], "lora_r"),
        (["estimate", *SMALL, "--gpus", "4"], "num_processes"),
        (["estimate", *SMALL, "--num_gpus", "4"], "num_processes"),
        (["estimate", *SMALL, "--batch_size", "1"], "per_device_train_batch_size"),
        (["plan", *SMALL, "--nodes", "2"], "--num_machines"),
        (["plan", *SMALL, "--html", "page.html"], "only `memplan estimate`"),
        (["estimate", *SMALL, "--format", "xml"], "kubernetes"),
        (["estimate", *SMALL, "--json", "--format", "slurm"], "contradict"),
        (["estimate", *SMALL, "--html", "no/such/folder/page.html"], "cannot write"),
        (["estimate", *SMALL, "--gpu", "\udcff"], "UTF-8"),
        (["estimate", *SMALL, "--"], "launch command"),
        (["batch", "--jobs", "0"], "--jobs"),
        (["list"], "what to list"),
        (["list", "cats"], "models"),
        (["list", "gpus", "nodes"], "unexpected"),
    ],
)
def test_bad_input_gets_one_line(memplan, words, message):
    assert message in memplan.refusal(*words)


def test_help_names_every_setting_and_command(memplan):
    flags = set(re.findall(r"--([\w.]+)", memplan.output("estimate", "--help")))
    assert {
        setting["name"] for setting in json.loads(memplan.output("list", "settings", "--json"))["settings"]
    } <= flags
    commands = re.findall(r"^  ([a-z]+)  ", memplan.output("--help"), re.MULTILINE)
    assert {"estimate", "check", "batch", "list"} <= set(commands)
    for command in commands:
        assert memplan.output(command, "--help").startswith(f"usage: memplan {command}")
    assert re.fullmatch(r"memplan \d+\.\d+\.\d+\n", memplan.output("--version"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_lost_output_is_an_error(memplan):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [memplan.path, "list", "gpus"], stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert done.returncode == 2
    assert "cannot write" in done.stderr


def test_launch_script_gates_on_the_verdict(memplan, root, tmp_path):
    launcher = tmp_path / "accelerate"
    launcher.write_text('#!/bin/sh\necho "launched $*"\n')
    launcher.chmod(0o755)
    env = memplan.env | {"PATH": os.pathsep.join([str(tmp_path), str(memplan.path.parent), os.environ["PATH"]])}
    for node, status in [("p4de.24xlarge", 0), ("g5.12xlarge", 1), ("nowhere", 2)]:
        command = ["examples/launch.sh", node, *EXAMPLE, "train.py"]
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=False)
        assert (done.returncode, "launched launch" in done.stdout) == (status, status == 0)


def test_a_shell_script_with_unknown_values_never_simply_fits(memplan, tmp_path):
    script = tmp_path / "run.sh"
    launch = "trl sft --model_name_or_path Qwen/Qwen2.5-0.5B --gradient_checkpointing false --max_length 64 $EXTRA\n"
    script.write_text(launch)
    result = memplan.estimate(script, "--gpu", "H200")
    assert result["verdict"] == "tight" and f"unknown (the code at {script}:1)" in result["summary"]
    assert result["unknown_values"] == [f"the code at {script}:1"]
    assert memplan("check", "--strict", script, "--gpu", "H200").returncode == 1
    script.write_text("EXTRA=--bf16\n" + launch)
    assert memplan.estimate(script, "--gpu", "H200")["verdict"] == "fits"
    script.write_text(launch.replace("64 $EXTRA", "$(cat length)"))
    assert "--max_length" in memplan.refusal("check", script, "--gpu", "H200")
    assert memplan.estimate(script, "--gpu", "H200", "--max_length", "64")["verdict"] == "fits"


@pytest.mark.parametrize(
    ("key", "size", "meant"), [("host_memory", "64", "'64GiB'"), ("gpu_memory", "24576", "'24576MiB'")]
)
def test_a_size_without_a_unit_is_bytes_and_gets_a_hint(memplan, key, size, meant):
    result = memplan.estimate(*SMALL, f"--{key}", size)
    assert result["verdict"].endswith("_oom") and meant in result["findings"][0]["message"]


def test_a_node_replaces_the_card_of_a_weaker_source(memplan, tmp_path):
    (tmp_path / "card.yaml").write_text("gpu: A100-80GB\ngpu_memory: 70GiB\n")
    node = ["--node", "g5.2xlarge"]
    of_node, of_card = (memplan.estimate(*SMALL, *words)["gpu"]["capacity"] for words in (node, ["--gpu", "A40"]))
    assert memplan.estimate(*SMALL, tmp_path / "card.yaml", *node)["gpu"]["capacity"] == of_node
    line = memplan.output("batch", *SMALL, "--gpu", "A40", input='{"node": "g5.2xlarge"}\n')
    assert json.loads(line)["gpu"]["capacity"] == of_node
    for flags in (["--gpu", "A40", *node], [*node, "--gpu", "A40"]):
        assert memplan.estimate(*SMALL, *flags)["gpu"]["capacity"] == of_card
