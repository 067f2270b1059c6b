"""Images on their way through a tower and into the text. tests/data/measured/images.jsonl has the real runs."""

import pytest
from harness.image_jobs import METHODS, MODELS, SHARDINGS, cut_model
from harness.rows import PROFILES, config_fields
from results import findings, phase

JOB = {
    "gpu": "H200", "dtype": "bfloat16", "bf16": True, "max_length": 640, "per_device_train_batch_size": 2,
    "gradient_checkpointing": False, "model_class": "multimodal", "images_per_row": 1, "image_size": [420, 530],
}  # fmt: skip
RANKS = {"num_processes": 2}
ZERO3 = RANKS | {"deepspeed": {"bf16": {"enabled": True}, "zero_optimization": {"stage": 3}}}
MIXES = [
    METHODS["qlora"] | {"trainer": "dpo", "gradient_checkpointing": True, "attn_implementation": "eager"},
    {"attn_implementation": "flash_attention_2", "use_liger_kernel": True, "dataloader_num_workers": 2},
    METHODS["lora"] | RANKS | SHARDINGS["fsdp1"] | {"dtype": "float32", "eval_strategy": "epoch"},
    METHODS["frozen"] | RANKS | SHARDINGS["fsdp2"] | {"trainer": "sft", "image_size": [29, 57]},
    ZERO3 | {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": True}},
]


def job(family, depth=3, **vision):
    model = config_fields(MODELS[family], cut_model(MODELS[family], depth), PROFILES) | {"quantization_config": None}
    return JOB | {"model": model | {"vision_config": model["vision_config"] | vision}}


def backward_peak(result):
    return phase(result, "backward")["peak_allocated"]


@pytest.mark.parametrize("family", MODELS)
def test_images_mix_with_other_features(memplan, family):
    for result in memplan.batch(job(family) | mix for mix in MIXES):
        assert "error" not in result, result
        assert sum(result["gpu"]["at_peak"].values()) == result["gpu"]["peak_allocated"]


@pytest.mark.parametrize(("family", "saves"), [("qwen25vl", True), ("gemma3", True), ("qwen3vl", False)])
def test_the_hook_for_input_gradients_gives_some_frozen_towers_a_backward_pass(memplan, family, saves):
    frozen = job(family, 6) | METHODS["frozen"]
    plain, hooked = memplan.batch([frozen, frozen | {"enable_input_require_grads": True}])
    assert (backward_peak(hooked) > backward_peak(plain) + 100 * 2**20) == saves


@pytest.mark.parametrize(("family", "unused"), [("qwen3vl", False), ("llava", True)])
def test_ddp_misses_only_the_gradients_of_layers_that_images_leave_out(memplan, family, unused):
    [result] = memplan.batch([job(family) | RANKS | SHARDINGS["ddp"] | {"ddp_find_unused_parameters": False}])
    assert ("ddp-unused-parameters" in findings(result)) == unused


def test_thousands_of_windows_take_no_longer_than_a_few(memplan):
    large = {"image_size": [3500, 3500], "max_length": 16384, "per_device_train_batch_size": 64}
    [result] = memplan.batch([job("qwen25vl") | large])
    assert result["verdict"] != "fits"


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (job("qwen3vl") | {"trainer": "kto"}, "trainer kto"),
        (job("llava") | {"versions": {"transformers": "4.51.3"}}, "from transformers 4.57"),
        (job("gemma3", vision_use_head=True), "vision_use_head"),
        (job("qwen2vl", num_heads=7), "num_heads"),
        (job("mistral3", hidden_act="prelu"), "hidden_act"),
    ],
)
def test_what_is_not_modelled_is_refused_only_with_images(memplan, request_, words):
    text = {key: value for key, value in request_.items() if not key.startswith("image")}
    refused, answered = memplan.batch([request_, text])
    assert refused["error"]["status"] == "unsupported"
    assert words in refused["error"]["message"]
    assert "error" not in answered, answered
