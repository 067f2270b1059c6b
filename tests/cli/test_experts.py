"""Mixtures of experts and hybrids, where no measured run shows what they do."""

import json

import pytest
from jobs import TINY, TINY_MODEL

MIXTRAL = TINY_MODEL | {"model_type": "mixtral", "num_key_value_heads": 2, "num_local_experts": 8}
QWEN = MIXTRAL | {"model_type": "qwen3_moe", "num_local_experts": 40, "moe_intermediate_size": 64}
HYBRID = TINY_MODEL | {"model_type": "qwen3_5_text", "num_key_value_heads": 2, "linear_num_value_heads": 16}
JOB = TINY | {"model": MIXTRAL, "dtype": "bfloat16", "per_device_train_batch_size": 1, "save_strategy": "no"}
LORA = {"use_peft": True, "lora_r": 16, "lora_dropout": 0, "lora_target_modules": "all-linear"}
LOOPED = {"versions": {"transformers": "4.57.1"}}

# transformers' own count, and PEFT 0.18's at rank 16 on all linear layers.
COUNTS = {
    "mistralai/Mixtral-8x7B-v0.1": (46702792704, 13631488),
    "Qwen/Qwen3-30B-A3B": (30532122624, 13369344),
    "openai/gpt-oss-20b": (20914757184, 7962624),
    "deepseek-ai/DeepSeek-V2-Lite": (15706484224, 13799424),
    "deepseek-ai/DeepSeek-V3": (671026404352, 126350336),
    "Qwen/Qwen3-Next-80B-A3B-Instruct": (79674391296, 24613632),
    "Qwen/Qwen3.5-27B": (27356728560, 124730880),
    "Qwen/Qwen3.5-35B-A3B": (35107181936, 30431360),
    "google/gemma-4-26B-A4B": (25805933872, 31145216),
    "meta-llama/Llama-4-Scout-17B-16E-Instruct": (108641793536, 74034368),
}


def results(memplan, *changes):
    return memplan.batch(JOB | change for change in changes)


def peak(result, phase):
    return next(each["peak_allocated"] for each in result["phases"] if each["phase"] == phase)


def errors(result):
    return {finding["id"]: finding for finding in result["findings"] if finding["severity"] == "error"}


def unquantized(root, name):
    config = json.loads((root / "models" / f"{name.replace('/', '--')}.json").read_text())["config"]
    return {key: value for key, value in config.items() if key != "quantization_config"}


def test_profiles_count_as_the_libraries_do(memplan, root):
    job = LORA | {"versions": {"transformers": "5.17.0", "peft": "0.18.1"}, "model_class": "multimodal"}
    found = results(memplan, *(job | {"model": unquantized(root, name)} for name in COUNTS))
    assert [(each["parameters"]["total"], each["parameters"]["trainable"]) for each in found] == list(COUNTS.values())


def test_all_linear_reaches_the_experts_from_peft_0_20(memplan):
    job = LORA | {"versions": {"peft": "0.20.0"}}
    found = results(memplan, job | {"model": "mistralai/Mixtral-8x7B-v0.1"}, job | {"model": "Qwen/Qwen3-30B-A3B"})
    assert [each["parameters"]["trainable"] for each in found] == [359665664, 996507648]


def test_bitsandbytes_quantizes_experts_only_as_modules(memplan):
    job = LORA | {"load_in_4bit": True, "lora_target_modules": ["q_proj"], "model": MIXTRAL | {"hidden_size": 1024}}
    fused, looped = results(memplan, job, job | LOOPED)
    experts = 2 * 8 * 3 * 1024 * 256
    assert peak(fused, "prepare") - peak(looped, "prepare") == pytest.approx(experts * (2 - 0.5 - 4 / 64), rel=0.05)


def test_a_long_loop_gives_every_expert_its_optimizer_state(memplan):
    fused, looped = results(memplan, {"model": QWEN}, {"model": QWEN, "optim": "adamw_torch_fused"} | LOOPED)
    assert fused["parameters"] == looped["parameters"]
    assert looped["gpu"]["peak_allocated"] >= 4 * 2 * looped["parameters"]["total"]
    assert "routing" in json.dumps(looped["assumed"])


def test_fusing_a_split_checkpoint_takes_a_second_copy_of_a_layers_experts(memplan):
    job = {"model": QWEN | {"hidden_size": 1024, "moe_intermediate_size": 1024}, "device_map": "cuda"}
    split, fused = results(memplan, job | {"experts_checkpoint": "split"}, job | {"experts_checkpoint": "fused"})
    assert peak(split, "load") - peak(fused, "load") == pytest.approx(40 * 2 * 1024 * 1024 * 2, rel=0.1)


def test_the_routers_loss_keeps_a_probability_for_each_token_and_expert(memplan):
    job = {"model": QWEN, "trainer": "sft", "max_length": 4096, "attn_implementation": "sdpa", "bf16": True}
    job |= {"gradient_checkpointing": False, "loss_type": "nll"}
    with_loss, without = results(memplan, job, job | {"router_aux_loss_coef": 0})
    assert peak(with_loss, "forward") > peak(without, "forward")


def test_a_folded_scan_grows_with_the_tokens_as_a_whole_one_does(memplan):
    lengths = (1024, 2048, 4096 + 1024)
    short, whole, folded = (
        peak(each, "forward")
        for each in results(
            memplan, *({"model": HYBRID, "max_length": n, "attn_implementation": "sdpa"} for n in lengths)
        )
    )
    assert folded - whole == pytest.approx(3 * (whole - short), rel=0.03)


@pytest.mark.parametrize(
    ("fault", "change"),
    [
        ("lora-experts-dropout", {"lora_dropout": 0.05}),
        ("lora-experts-half-target", {"lora_target_modules": ["q_proj", "w1"]}),
        ("lora-experts-all-linear", {"versions": {"transformers": "5.9.0", "peft": "0.19.1"}}),
        ("lora-target-unsupported", {"lora_target_modules": ["self_attn"]}),
        ("lora-on-llama4-router", {"model": MIXTRAL | {"model_type": "llama4_text", "intermediate_size_mlp": 64}}),
    ],
)
def test_a_fault_fires_and_its_fix_cures_it(memplan, fault, change):
    [broken] = results(memplan, LORA | change)
    [cured] = results(memplan, LORA | change | errors(broken)[fault]["fix"])
    assert not errors(cured)


def test_dropout_is_fine_beside_experts_that_lora_leaves_alone(memplan):
    [result] = results(memplan, LORA | {"lora_dropout": 0.05, "lora_target_modules": ["q_proj", "v_proj"]})
    assert not errors(result)
