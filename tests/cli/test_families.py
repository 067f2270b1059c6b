"""The dense families and the multimodal wrappers, in what the measured runs do not show."""

import json

import pytest
from jobs import SUMMER_2026, TINY_MODEL

JOB = {"gpu": "A40", "max_length": 64, "per_device_train_batch_size": 1, "torch_dtype": "bfloat16", "bf16": True}
ALL_LINEAR = {"use_peft": True, "lora_r": 16, "lora_target_modules": "all-linear"}
FSDP = {"num_processes": 2, "distributed_type": "FSDP"}
BY_LAYER = {"fsdp_version": 2, "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
VISION = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "depth": 2, "out_hidden_size": 128}

# What transformers builds from configs that leave keys to their defaults.
SPARSE_CONFIGS = [
    ({"model_type": "gemma"}, 8_537_680_896),
    ({"model_type": "gemma2"}, 2_614_341_888),
    ({"model_type": "gemma3_text"}, 2_628_658_432),
    ({"model_type": "gemma3"}, 2_723_312_896),
    ({"model_type": "phi3"}, 3_821_079_552),
    ({"model_type": "olmo2"}, 6_888_624_128),
    ({"model_type": "olmo3"}, 6_888_624_128),
    ({"model_type": "granite"}, 6_738_415_616),
    ({"model_type": "smollm3"}, 3_075_098_624),
    ({"model_type": "gpt2"}, 124_439_808),
    ({"model_type": "opt"}, 125_239_296),
    ({"model_type": "gpt_neox"}, 20_554_567_680),
    ({"model_type": "falcon"}, 6_921_720_704),
    ({"model_type": "opt", "do_layer_norm_before": False, "word_embed_proj_dim": 512}, 113_154_560),
    ({"model_type": "falcon", "parallel_attn": False, "multi_query": False, "bias": True}, 8_226_175_872),
    (
        {
            "model_type": "falcon",
            "new_decoder_architecture": True,
            "num_ln_in_parallel_attn": 1,
            "hidden_size": 1024,
            "num_attention_heads": 16,
            "num_kv_heads": 4,
        },
        418_973_696,
    ),
]
FAMILIES = sorted(
    {config["model_type"] for config, _ in SPARSE_CONFIGS} | {"llava", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"}
)


def tiny(model_type, **keys):
    text = TINY_MODEL | {"num_key_value_heads": 2, "head_dim": 64, "ffn_dim": 256}
    if model_type in ("gemma3", "llava") or model_type.endswith("_vl"):
        return {"model_type": model_type, "text_config": text, "vision_config": VISION} | keys
    return text | {"model_type": model_type} | keys


def answer(memplan, model, **settings):
    return memplan.batch([JOB | {"model": model} | settings])[0]


def errors(result):
    return {finding["id"]: finding for finding in result["findings"] if finding["severity"] == "error"}


def test_profiles_have_the_parameters_that_transformers_builds(memplan, root):
    rows = [line.split("\t") for line in (root / "tests/cli/parameter_counts.tsv").read_text().splitlines()[1:]]
    profiles = [json.loads(path.read_text()) for path in (root / "models").glob("*.json")]
    configs = {profile["name"]: profile["config"] | {"quantization_config": None} for profile in profiles}
    results = memplan.batch(JOB | ALL_LINEAR | {"model": configs[name]} for name, _, _ in rows)
    found = {row[0]: result.get("parameters", result) for row, result in zip(rows, results, strict=True)}
    assert found == {name: {"total": int(total), "trainable": int(adapters)} for name, total, adapters in rows}


def test_missing_keys_take_the_defaults_of_the_family(memplan):
    results = memplan.batch(JOB | {"model": config} for config, _ in SPARSE_CONFIGS)
    assert [result["parameters"]["total"] for result in results] == [total for _, total in SPARSE_CONFIGS]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_mixes_with_other_features(memplan, family):
    mixes = [
        {"attn_implementation": "eager", "padded": True, "per_device_train_batch_size": 2},
        {"attn_implementation": "eager", "versions": {"transformers": "4.44.2"}},
        {"attn_implementation": "flash_attention_2", "trainer": "sft", "packing": True},
        {"trainer": "dpo", "gradient_checkpointing": True} | ALL_LINEAR,
        {"use_liger_kernel": True},
        FSDP | {"fsdp_config": BY_LAYER | {"fsdp_version": 1}},
        FSDP | ALL_LINEAR | {"fsdp_config": BY_LAYER, "load_in_4bit": True, "bnb_4bit_quant_storage": "bfloat16"},
    ]
    for result in memplan.batch(JOB | {"model": tiny(family)} | mix for mix in mixes):
        assert "error" not in result, result
        assert sum(result["gpu"]["at_peak"].values()) == result["gpu"]["peak_allocated"]


@pytest.mark.parametrize(
    ("family", "adapters"),
    [("gemma2", 2 * (128 + 128)), ("gpt2", 128 + 384), ("gpt_neox", 128 + 384), ("falcon", 128 + 256)],
)
def test_default_lora_targets(memplan, family, adapters):
    assert answer(memplan, tiny(family), use_peft=True, lora_r=4)["parameters"]["trainable"] == 2 * 4 * adapters


@pytest.mark.parametrize(
    ("fault", "family", "settings", "near_miss"),
    [
        ("lora-targets-required", "phi3", {"use_peft": True}, "gemma"),
        ("past-learned-positions", "gpt2", {"max_length": 1025}, "opt"),
        ("ddp-unused-parameters", "qwen3_vl", {"num_processes": 2, "gradient_checkpointing": True}, "gemma3_text"),
        ("fsdp2-checkpoint-inputs", "olmo2", FSDP | {"fsdp_config": BY_LAYER, "gradient_checkpointing": True}, "phi3"),
        ("wrap-class-missing", "gemma3", FSDP | {"fsdp_config": BY_LAYER}, "qwen2_5_vl"),
    ],
)
def test_a_fault_of_a_family_fires_and_its_fix_cures_it(memplan, fault, family, settings, near_miss):
    settings = settings | SUMMER_2026
    fix = errors(answer(memplan, tiny(family), **settings))[fault]["fix"]
    fixed = settings | {
        key: settings.get(key, {}) | value if isinstance(value, dict) else value for key, value in fix.items()
    }
    assert not errors(answer(memplan, tiny(family), **fixed))
    assert not errors(answer(memplan, tiny(near_miss), **settings))


def test_bitsandbytes_no_longer_quantizes_falcon(memplan):
    def quantized(version):
        result = answer(memplan, tiny("falcon"), load_in_4bit=True, versions={"transformers": version}, **ALL_LINEAR)
        return result["gpu"]["at_peak"]["quantized_weights"]

    assert quantized("5.4.0") > 0
    assert quantized("5.5.0") == 0


def test_an_older_gemma3_wrapper_copies_its_logits_for_the_loss(memplan):
    model = tiny("gemma3", text_config=TINY_MODEL | {"vocab_size": 100_000, "num_key_value_heads": 2})

    def logits(version):
        result = answer(memplan, model, max_length=2048, versions={"transformers": version})
        return [tensor["shape"] for tensor in result["gpu"]["largest_tensors"]]

    assert [2047, 100_000] in logits("5.9.0")
    assert [2047, 100_000] not in logits("5.17.0")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"model_type": "t5"}, "'t5'"),
        ({"model_type": "chatglm", "auto_map": {}}, "remote code"),
        (tiny("falcon", alibi=True), "alibi"),
        (tiny("gemma2", hidden_activation="prelu"), "hidden_activation"),
        ({"model_type": "gpt2", "n_head": 7}, "n_head"),
        (tiny("phi3", partial_rotary_factor=0), "partial_rotary_factor"),
        (tiny("gemma3", text_config=[]), "text_config must be an object"),
        (tiny("gemma3", vision_config={"patch_size": 0}), "vision_config.patch_size"),
        (tiny("llava", text_config={"model_type": "llava"}), "text_config.model_type"),
        (tiny("qwen3_vl", vision_config={"hidden_size": 65536, "spatial_merge_size": 8}), "vision_config"),
    ],
)
def test_a_bad_config_is_refused_by_its_key(memplan, model, words):
    assert words in answer(memplan, model)["error"]["message"]


@pytest.mark.parametrize(("model", "says"), [("google/gemma-3-4b-it", True), ("Qwen/Qwen2.5-0.5B", False)])
def test_an_answer_for_a_model_with_towers_says_that_it_is_for_text(memplan, model, says):
    assumed = {each["key"]: each["value"] for each in memplan.estimate("--model", model)["assumed"]}
    assert (assumed.get("input") == "text only") == says
    assert ("input=text only" in " ".join(memplan.output("estimate", "--model", model).split())) == says
