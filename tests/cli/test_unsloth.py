"""Unsloth: what it decides, which checkpoint it loads, and what is refused. test_measured.py holds its sizes."""

import json

import pytest
from jobs import TINY_MODEL

LAYERS, HIDDEN, LENGTH = 8, 512, 4096
INPUT = LENGTH * HIDDEN * 2  # of one layer, in bf16
MODEL = TINY_MODEL | {"hidden_size": HIDDEN, "num_attention_heads": 4, "num_hidden_layers": LAYERS}
JOB = {
    "model": MODEL,
    "use_unsloth": True,
    "trainer": "sft",
    "use_peft": True,
    "gpu": "H100",
    "max_length": LENGTH,
    "per_device_train_batch_size": 1,
}
SHORT = {"use_unsloth": True, "use_peft": True, "load_in_4bit": True, "gpu": "H100", "max_length": 64}
FOUR_BITS = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_compute_dtype": "bfloat16"}


def peak(result):
    assert "error" not in result, result["error"]
    return result["gpu"]["peak_allocated"]


def assumed(result):
    return {entry["key"]: entry["value"] for entry in result["assumed"]}


def test_offloading_leaves_two_staging_buffers_in_place_of_the_inputs(memplan):
    kept, offloaded = memplan.batch([JOB | {"use_unsloth_gc": False}, JOB])
    assert round((peak(kept) - peak(offloaded)) / INPUT) in (LAYERS - 4, LAYERS - 3)  # the first and last stay too
    assert offloaded["host"]["rank_peak"] - kept["host"]["rank_peak"] >= LAYERS * INPUT


def test_short_rows_are_not_offloaded(memplan):
    short = JOB | {"max_length": 511, "per_device_train_batch_size": 8}
    assert len({peak(result) for result in memplan.batch([short, short | {"use_unsloth_gc": False}])}) == 1


def test_it_has_defaults_of_its_own(memplan):
    hopper, turing = map(
        assumed, memplan.batch([{**SHORT, "model": MODEL, "trainer": "sft", "gpu": card} for card in ("H100", "T4")])
    )
    assert (hopper["dtype"], hopper["padding_free"]) == ("bfloat16", True)
    assert (turing["dtype"], turing["padding_free"], turing["fp16"]) == ("float16", False, True)
    assert (hopper["optim"], hopper["per_device_train_batch_size"]) == ("adamw_bnb_8bit", 4)
    assert hopper["pytorch_cuda_alloc_conf"] == "expandable_segments:True"


def test_a_dynamic_checkpoint_that_is_in_no_cache_is_never_said_to_fit(memplan):
    named = [
        {"model": name} for name in ("Qwen/Qwen3-0.6B", "unsloth/Qwen3-0.6B", "unsloth/Qwen3-0.6B-unsloth-bnb-4bit")
    ]
    certain = [
        named[0] | {"use_exact_model_name": True},
        named[1] | {"load_in_4bit": False},
        {"model": "unsloth/Qwen3-0.6B-bnb-4bit"},
    ]
    results = memplan.batch(SHORT | each for each in named + certain)
    assert [result["verdict"] for result in results] == ["tight"] * 3 + ["fits"] * 3
    assert all(
        "hf download unsloth/Qwen3-0.6B-unsloth-bnb-4bit config.json" in json.dumps(each) for each in results[:3]
    )


def test_the_modules_that_a_dynamic_checkpoint_skips_stay_in_16_bits(memplan, tmp_path):
    def estimate(skipped):
        config = MODEL | {"quantization_config": FOUR_BITS | {"llm_int8_skip_modules": ["lm_head", *skipped]}}
        profile = {"format": 1, "kind": "model", "name": "unsloth/Qwen3-8B-unsloth-bnb-4bit", "config": config}
        (tmp_path / "profiles").mkdir(exist_ok=True)
        (tmp_path / "profiles/copy.json").write_text(json.dumps(profile))
        (tmp_path / "job.json").write_text(json.dumps(SHORT | {"model": "Qwen/Qwen3-8B"}))
        return json.loads(
            memplan.output("estimate", tmp_path / "job.json", "--profiles", tmp_path / "profiles", "--json")
        )

    plain, dynamic = estimate([]), estimate(["model.layers.1.self_attn.q_proj"])
    assert dynamic["verdict"] == "fits"
    assert peak(dynamic) - peak(plain) == pytest.approx(HIDDEN * HIDDEN * (2 - 0.5 - 4 / 64), rel=0.02)


def test_the_libraries_are_those_that_it_allows(memplan):
    usual, newer = memplan.batch(
        [SHORT | {"model": MODEL}, SHORT | {"model": MODEL, "versions": {"transformers": "5.22.1"}}]
    )
    assert assumed(usual)["versions"]["transformers"] == "5.17.0"
    assert (usual["verdict"], newer["verdict"]) == ("fits", "tight")


def test_another_release_is_never_said_to_fit(memplan):
    results = memplan.batch(
        SHORT | {"model": MODEL, "versions": {"unsloth": each}} for each in ("2026.10.9", "2026.1.4")
    )
    assert [result["verdict"] for result in results] == ["fits", "tight"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"trainer": "dpo"}, "Unsloth with the dpo trainer"),
        ({"model": "google/gemma-2-2b"}, "Unsloth with the family 'gemma2'"),
        ({"num_processes": 2}, "several cards"),
        ({"load_in_8bit": True}, "this quantization under Unsloth"),
        ({"use_dora": True}, "DoRA"),
        ({"use_liger_kernel": True}, "another library of kernels"),
        ({"compute_metrics": True}, "metrics of logits"),
        ({"use_peft": False, "gpu": "T4"}, "float32 in place of float16"),
        ({"fast_inference": True}, "this option of Unsloth"),
        ({"env": {"UNSLOTH_RETURN_LOGITS": "1"}}, "this option of Unsloth"),
        ({"env": {"UNSLOTH_BLOCK_COMPILE": "0"}}, "going without this part of Unsloth"),
        ({"fp16": True}, "Unsloth loads the model in bfloat16"),
    ],
)
def test_what_was_not_run_is_refused_by_name(memplan, change, words):
    [result] = memplan.batch([JOB | change])
    assert words in result["error"]["message"]


def test_llamafactory_has_both_switches(memplan, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(MODEL))
    recipe = {"model_name_or_path": str(tmp_path / "model"), "stage": "sft", "finetuning_type": "lora", "bf16": True}
    recipe |= {"cutoff_len": LENGTH, "per_device_train_batch_size": 1}

    def estimate(**keys):
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe | keys))
        return json.loads(memplan.output("estimate", tmp_path / "recipe.yaml", "--gpu", "H100", "--json"))

    plain, offloaded, unsloth = estimate(), estimate(use_unsloth_gc=True), estimate(use_unsloth=True)
    assert round((peak(plain) - peak(offloaded)) / INPUT) in (LAYERS - 2, LAYERS - 1)
    assert peak(unsloth) < peak(plain)
    assert "versions.unsloth" in assumed(unsloth)
    assert assumed(estimate(use_unsloth=True, bf16=False, fp16=True))["dtype"] == "float16"
