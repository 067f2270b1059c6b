"""Optimizers, adapters, quantized checkpoints and placement, where no measured run shows them."""

import itertools

import pytest
from jobs import SUMMER_2026, TINY, TINY_MODEL

MODEL = TINY_MODEL | {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 8, "vocab_size": 8000}
JOB = TINY | {
    "model": MODEL,
    "per_device_train_batch_size": 1,
    "dtype": "bfloat16",
    "bf16": True,
    "save_strategy": "no",
}
LORA = {"use_peft": True, "lora_target_modules": "all-linear"}


def fsdp(version, **config):
    config |= {"fsdp_version": version, "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
    return {"distributed_type": "FSDP", "num_processes": 2, "fsdp_config": config}


def stored(**quantization):
    return {"model": MODEL | {"quantization_config": quantization}}


def results(memplan, *changes):
    return memplan.batch(JOB | change for change in changes)


def symptoms(result):
    return " ".join(finding["symptom"] for finding in result["findings"] if finding["severity"] == "error")


def cards(result):
    return [device["peak_allocated"] for device in result["ranks"][0]["devices"]]


def loaded(result):
    return result["phases"][0]["peak_allocated"]


def test_paged_state_lies_outside_the_allocator(memplan):
    paged, stateless = results(memplan, {"optim": "paged_adamw_32bit"}, {"optim": "sgd"})
    assert paged["gpu"]["peak_allocated"] == pytest.approx(stateless["gpu"]["peak_allocated"], rel=0.01)


def test_rmsprop_copies_the_gradients_for_weight_decay(memplan):
    plain, decayed = results(memplan, {"optim": "rmsprop"}, {"optim": "rmsprop", "weight_decay": 0.1})
    more = decayed["gpu"]["peak_allocated"] - plain["gpu"]["peak_allocated"]
    assert more == pytest.approx(2 * plain["parameters"]["total"], rel=0.01)


def test_embedding_adapter_has_a_row_for_each_token(memplan):
    (result,) = results(memplan, {"use_peft": True, "lora_r": 8, "lora_target_modules": ["embed_tokens", "lm_head"]})
    assert result["parameters"]["trainable"] == 2 * 8 * (8000 + 1024)


@pytest.mark.parametrize(
    ("patterns", "matrices"),
    [(["gate_proj"], 8), (["^gate_proj"], 0), (["^model.layers.3.mlp.up_proj.weight$"], 1), ([r"\.[5-7]\.mlp\."], 9)],
)
def test_trained_patterns_are_searched_for(memplan, patterns, matrices):
    (result,) = results(memplan, {"trainable_modules": patterns})
    assert result["parameters"]["trainable"] == matrices * 1024 * 4096


@pytest.mark.parametrize("pattern", ["(", "(a{999}){999}", "(" * 100_000 + ")" * 100_000], ids=["open", "huge", "deep"])
def test_a_bad_pattern_is_refused_by_name(memplan, pattern):
    (result,) = results(memplan, {"trainable_modules": [pattern]})
    assert "trainable_modules" in result["error"]["message"]


def test_a_device_map_shares_out_the_model(memplan):
    whole, spread = results(memplan, {}, {"visible_gpus": 2, "device_map": "auto"})
    assert len(cards(spread)) == 2
    assert max(cards(spread)) < 0.75 * cards(whole)[0] < sum(cards(spread))


def test_data_parallel_keeps_the_optimizer_on_the_first_card(memplan):
    alone, replicated = results(memplan, {}, {"visible_gpus": 3})
    first, second, third = cards(replicated)
    weights = 2 * alone["parameters"]["total"]
    assert first > cards(alone)[0]
    assert weights < second == third < 2 * weights  # a gradient takes the place of each weight


def test_data_parallel_sums_zeros_for_frozen_weights(memplan):
    (result,) = results(memplan, LORA | {"visible_gpus": 2, "max_length": 16})
    assert cards(result)[0] / (2 * result["parameters"]["total"]) == pytest.approx(3, abs=0.4)


def test_an_8bit_model_gets_the_batch_of_every_card(memplan):
    job = LORA | {"load_in_8bit": True}
    seen, asked = results(memplan, job | {"visible_gpus": 4}, job | {"per_device_train_batch_size": 4, "padded": False})
    assert cards(seen) == pytest.approx(cards(asked), rel=0.01)


def test_a_map_that_spills(memplan):
    small = LORA | {"device_map": "auto", "gpu_memory": "600MiB"}
    dense, quantized = results(memplan, small, small | {"load_in_8bit": True})
    assert "device_map" in dense["error"]["message"]
    assert "Some modules are dispatched on the CPU or the disk" in symptoms(quantized)


def test_stored_sizes(memplan):
    four, eight, awq = results(
        memplan,
        LORA | stored(quant_method="gptq", bits=4, group_size=128),
        LORA | stored(quant_method="gptq", bits=8, group_size=128),
        LORA | stored(quant_method="awq", bits=4, group_size=128),
    )
    values = four["parameters"]["total"] - 2 * 8000 * 1024
    assert loaded(eight) - loaded(four) == pytest.approx(values / 2, rel=0.05)
    assert loaded(awq) == pytest.approx(loaded(four), rel=0.02)
    assert four["gpu"]["peak_allocated"] - awq["gpu"]["peak_allocated"] > 1.5 * values  # GPTQ saves the dense weights


@pytest.mark.parametrize("pattern", ["model.layers.*.self_attn", "self_attn"])
def test_modules_are_left_unquantized_by_pattern(memplan, pattern):
    packed, spared = results(
        memplan, *(LORA | stored(quant_method="awq", modules_to_not_convert=names) for names in ([], [pattern]))
    )
    assert loaded(spared) - loaded(packed) == pytest.approx(8 * 4 * 1024 * 1024 * 1.5, rel=0.05)


@pytest.mark.parametrize(
    "choice", [{"modules_in_block_to_quantize": [["mlp.up_proj"]]}, {"modules_to_not_convert": ["layers.(0|1)"]}]
)
def test_other_choices_of_quantized_modules_are_refused(memplan, choice):
    (result,) = results(memplan, LORA | stored(quant_method="gptq", **choice))
    assert result["error"]["status"] == "unsupported"


@pytest.mark.parametrize(
    ("change", "embeddings"),
    [
        ({}, 5),
        ({"mean_resizing": False}, 1),
        ({"resize_token_embeddings": 99_999}, 1),
        ({"resize_token_embeddings": False}, 0),
    ],
)
def test_resizing_copies_the_embeddings_while_loading(memplan, change, embeddings):
    job = {"model": MODEL | {"vocab_size": 100_000}, "device_map": "cuda"}
    plain, resized = results(memplan, job, job | {"resize_token_embeddings": True} | change)
    assert (loaded(resized) - loaded(plain)) / (100_000 * 1024 * 2) == pytest.approx(embeddings, abs=0.3)


@pytest.mark.parametrize("placement", [{}, fsdp(1), fsdp(2), {"deepspeed": {"zero_optimization": {"stage": 3}}}])
def test_a_resized_model_trains_as_one_of_that_size(memplan, placement):
    resized, built = results(
        memplan, placement | {"resize_token_embeddings": 16_000}, placement | {"model": MODEL | {"vocab_size": 16_000}}
    )
    assert resized["parameters"] == built["parameters"]
    assert resized["gpu"]["peak_allocated"] == pytest.approx(built["gpu"]["peak_allocated"], rel=0.02)


def test_a_stored_4bit_model_trains_as_one_quantized_at_load(memplan):
    settings = {"load_in_4bit": True, "bnb_4bit_compute_dtype": "bfloat16"}
    ready, made = results(memplan, LORA | stored(quant_method="bitsandbytes", **settings), LORA | settings)
    assert ready["gpu"]["peak_allocated"] == pytest.approx(made["gpu"]["peak_allocated"], rel=0.01)


FP8 = LORA | stored(quant_method="fp8", weight_block_size=[128, 128])
OLD_BNB = {"optim": "adamw_bnb_8bit", "versions": {"bitsandbytes": "0.45.0"}}


@pytest.mark.parametrize(
    ("job", "symptom", "near_miss"),
    [
        (FP8 | {"gpu": "H100-80GB"}, "do not support training", {"gpu": "A40"}),
        (FP8 | {"gpu": "A40", "versions": {"transformers": "4.57.1"}}, "capability >= 8.9", {"versions": {}}),
        (fsdp(2) | {"optim": "adafactor"}, "mixed torch.Tensor and DTensor", fsdp(1)),
        (fsdp(1, fsdp_offload_params=True) | OLD_BNB, "Expected a cuda device", {"versions": {}}),
        (SUMMER_2026 | {"trainer": "sft", "visible_gpus": 2}, "on the same device", {"visible_gpus": 1}),
        (
            SUMMER_2026 | {"trainer": "sft", "visible_gpus": 2, "device_map": "auto"},
            "indices should be",
            {"visible_gpus": 1},
        ),
    ],
)
def test_a_fault_fires_and_is_cured(memplan, job, symptom, near_miss):
    broken, spared = results(memplan, job, job | near_miss)
    (finding,) = [finding for finding in broken["findings"] if symptom in finding["symptom"]]
    (fixed,) = results(memplan, job | finding["fix"])
    assert not symptoms(fixed)
    assert not symptoms(spared)


def test_methods_combine_with_every_placement(memplan):
    methods = [
        {"optim": "adafactor"},
        {"optim": "adagrad", "trainable_modules": ["attn"]},
        LORA | {"use_dora": True, "optim": "paged_lion_8bit"},
        LORA | {"use_dora": True, "load_in_4bit": True, "bnb_4bit_quant_storage": "bfloat16"},
        LORA | {"use_dora": True, "load_in_8bit": True, "lora_dropout": 0},
        {"use_peft": True, "lora_target_modules": ["embed_tokens", "q_proj"]},
    ]
    placements = [{"visible_gpus": 2}, {"visible_gpus": 3, "device_map": "balanced_low_0"}, fsdp(1), fsdp(2)]
    steps = [
        {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": True}},
        {"trainer": "dpo", "gradient_accumulation_steps": 2},
    ]
    small = {"model": TINY_MODEL}
    jobs = [small | a | b | c for a, b, c in itertools.product(methods, placements, steps)]
    for job, result in zip(jobs, results(memplan, *jobs), strict=True):
        if job.get("load_in_8bit") and job.get("fsdp_config", {}).get("fsdp_version") == 2:
            assert "load_in_8bit" in result["error"]["message"]
            continue
        assert "error" not in result, (job, result)
        assert sum(result["gpu"]["at_peak"].values()) == result["gpu"]["peak_allocated"]
