"""How sure memplan sounds about a stack, where it reads one from, and what other releases change."""

import json

import pytest
from jobs import SUMMER_2026, TINY, TINY_MODEL

MEASURED = TINY | {"gpu": "H200", "dtype": "bfloat16", "env": {"USE_HUB_KERNELS": "NO"}}
NEWEST_MEASURED = {"transformers": "5.27.1", "trl": "1.21.0", "torch": "2.11.0"}
ZERO = {"num_processes": 2, "bf16": True, "deepspeed": {"zero_optimization": {"stage": 2}}}


def findings(result):
    return [finding["id"] for finding in result["findings"]]


def gaps(result):
    return {gap["what"]: gap["value"] for gap in result["evidence"]["gaps"]}


@pytest.fixture
def folder(memplan, tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(TINY))

    def estimate(*words, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        return memplan.estimate("job.json", *words, cwd=tmp_path)

    return estimate


def test_a_measured_stack_has_no_gaps(memplan):
    [result] = memplan.batch([MEASURED | {"versions": NEWEST_MEASURED}])
    assert (result["verdict"], result["evidence"]["level"], gaps(result)) == ("fits", "measured", {})


def test_newer_releases_get_one_warning_and_never_fit(memplan):
    [result] = memplan.batch([MEASURED | {"trainer": "sft", "versions": {"transformers": "7.0.0", "trl": "3.1.0"}}])
    assert result["verdict"] == "tight"
    assert findings(result).count("version-unknown") == 1
    assert {"7.0.0", "3.1.0"} <= set(gaps(result).values())


def test_a_deepspeed_that_was_never_run_is_a_gap(memplan):
    job = {"model": "gpt2", "gpu": "L4", "bf16": True, "deepspeed": {"zero_optimization": {"stage": 2}}}
    (result,) = memplan.batch([job | {"versions": {"deepspeed": "0.12.6"}}])
    assert result["evidence"]["level"] == "derived"
    assert "deepspeed" in [gap["what"] for gap in result["evidence"]["gaps"]]


def test_a_newer_deepspeed_is_a_gap_too(memplan):
    job = MEASURED | {"versions": SUMMER_2026["versions"] | {"deepspeed": "2.0.0"}}
    [used] = memplan.batch([job | ZERO])
    assert used["verdict"] == "tight" and "2.0.0" in gaps(used).values()


def test_a_script_that_was_not_read_is_an_unknown_value(folder):
    unread = folder("--", "python", "train.py")
    assert unread["verdict"] == "tight" and "train.py" in unread["summary"]
    assert folder("--script_follows_options", "true", "--", "python", "train.py")["verdict"] == "fits"


@pytest.mark.parametrize(
    "install",
    [
        "pip install -q transformers==4.51.3 'peft==0.15.2'",
        "python -m pip install --no-cache-dir transformers[torch]==4.51.3",
        "uv pip install -r pins.txt",
        "sudo -H pip3 install transformers==4.51.3",
        "$PIP install transformers==4.51.3",
        "uv add transformers==4.51.3",
        "conda install -y transformers=4.51.3",
        "pip install transformers==4.51.3\npip install transformers",
    ],
)
def test_what_a_script_installs_is_its_stack(folder, install):
    result = folder("run.sh", run_sh=f"{install}\ntrl sft\n", pins_txt="transformers==4.51.3\n")
    assert result["versions"]["transformers"] == "4.51.3"


@pytest.mark.parametrize(
    "installs", ["pip install torch==2.9.1\npip install trl", "pip install trl==0.24.0\npip install -qU trl"]
)
def test_an_install_with_no_bound_takes_the_newest(folder, installs):
    assert folder("run.sh", run_sh=f"{installs}\ntrl sft\n")["versions"]["trl"] == folder()["versions"]["trl"]


@pytest.mark.parametrize(
    ("text", "taken", "verdict"),
    [
        ("torch==2.5.1\ntransformers>=4.56", "4.56.0", "fits"),
        ("torch==2.5.1\ntransformers>=4.31", "4.47.1", "fits"),
        ("transformers~=4.40", "4.57.3", "fits"),
        ("transformers==4.57.*", "4.57.3", "fits"),
        ("transformers>=9.1", "5.27.1", "tight"),
    ],
)
def test_a_requirements_bounds_are_kept(folder, text, taken, verdict):
    result = folder("requirements.txt", requirements_txt=text)
    assert (result["versions"]["transformers"], result["verdict"]) == (taken, verdict)


@pytest.mark.parametrize(
    ("release", "verdict", "warns"), [("0.9.1", "fits", True), ("0.9.5", "fits", False), ("0.9.6", "tight", True)]
)
def test_a_tools_release_can_be_unknown_too(folder, release, verdict, warns):
    result = folder(
        "lf.yaml", "--versions.llamafactory", release, lf_yaml="stage: sft\nfinetuning_type: lora\ncutoff_len: 64\n"
    )
    assert (result["verdict"], "version-unknown" in findings(result)) == (verdict, warns)


def test_the_newer_name_of_checkpointing_wins_within_trls_command(folder):
    command = ["--", "trl", "sft", "--config", "off.yaml"]
    off = folder(*command, off_yaml="activation_checkpointing: false\n")
    assert folder(*command, "--gradient_checkpointing", "true")["gpu"] == off["gpu"]
    assert folder("--versions.transformers", "4.57.6", *command)["verdict"] == "tight"


def test_trls_own_script_does_not_fit_a_card_too_small_for_its_model(memplan):
    assert memplan.estimate("--gpu", "L4", "--model", "Qwen/Qwen2.5-7B", "--", "trl", "sft")["verdict"] == "gpu_oom"


def test_what_is_installed_after_the_job_is_not(folder):
    assert folder("run.sh", run_sh="trl sft\npip install transformers==4.51.3\n")["versions"] == folder()["versions"]


@pytest.mark.parametrize(
    "install", ["pip install -r missing.txt", "pip install $PACKAGES", "pip install -U trl", "pip install -e ."]
)
def test_an_install_that_names_no_version_is_reported(folder, install):
    assert "version-not-pinned" in findings(folder("run.sh", run_sh=f"{install}\ntrl sft\n"))


@pytest.mark.parametrize("text", ["", "# none yet\n", "numpy==2.1.0\n"])
def test_requirements_without_our_libraries_are_reported(folder, text):
    assert "version-not-pinned" in findings(folder("requirements.txt", requirements_txt=text))


def test_a_release_that_cures_the_job_is_a_plan_of_its_own_kind(memplan):
    job = ["examples/accelerate_fsdp.yaml", "examples/sft_qlora.yaml", "--node", "g5.12xlarge"]
    plans = json.loads(memplan.output("plan", *job, "--json"))["plans"]
    [plan] = [plan for plan in plans if plan["kind"] == "other_release"]
    assert plan["result"]["verdict"] == "fits"
    assert plan["result"]["versions"]["transformers"].startswith("4.")


def test_a_prompt_shrinks_the_fused_heads_tile(memplan):
    job = MEASURED | {"trainer": "dpo", "use_peft": True, "max_length": 1024, "per_device_train_batch_size": 1}
    job |= {"attn_implementation": "sdpa", "model": TINY_MODEL | {"vocab_size": 64000}}
    whole, half, refused = memplan.batch([job, job | {"min_prompt_length": 513}, job | {"min_prompt_length": 1024}])
    tile_rows = 2 * 512 * 32768 * 2
    assert whole["gpu"]["peak_allocated"] - half["gpu"]["peak_allocated"] == pytest.approx(tile_rows, rel=0.05)
    assert "min_prompt_length" in refused["error"]["message"]


def test_trls_own_script_loads_past_the_host_and_always_saves(memplan):
    words = ["--gpu", "H200", "--model", "Qwen/Qwen2.5-7B", "--use_peft", "--save_strategy", "no"]
    by_command = memplan.estimate(*words, "--", "trl", "sft")
    by_script = memplan.estimate(*words, "--trainer", "sft", "--dtype", "float32")
    assert by_command["host"]["rank_peak"] < 4 * 2**30 < 28 * 10**9 < by_script["host"]["rank_peak"]
    assert [result["phases"][-1]["phase"] for result in (by_command, by_script)] == ["save", "optimizer"]
