"""What differs by card and release, where no measured run shows it."""

import pytest
from jobs import TINY_MODEL

MODEL = TINY_MODEL | {"hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 100}
JOB = {
    "model": MODEL,
    "per_device_train_batch_size": 1,
    "gpu": "A40",
    "dtype": "bfloat16",
    "max_length": 4096,
    "attn_implementation": "sdpa",
}
SCORES = 8 * 4096 * 4096
QLORA = {"load_in_4bit": True, "bnb_4bit_quant_storage": "bfloat16", "use_peft": True, "bf16": True}
FSDP1 = {
    "distributed_type": "FSDP",
    "num_processes": 2,
    "fsdp_config": {"fsdp_version": 1, "fsdp_cpu_ram_efficient_loading": True, "fsdp_sync_module_states": True},
}


def estimate(memplan, request):
    [result] = memplan.batch([request])
    assert "error" not in result, result
    return result


def largest(result):
    return result["gpu"]["largest_tensors"][0]


def test_the_reported_scratch_on_an_a40(memplan):
    job = {"model": "meta-llama/Meta-Llama-3-8B", "max_length": 8192, "padded": True, "gradient_checkpointing": True}
    old = {"versions": {"torch": "2.3.1"}, "enable_input_require_grads": True}
    tensor = largest(estimate(memplan, JOB | QLORA | job | old))
    assert tensor["name"].endswith("backward_scratch")
    assert tensor["bytes"] == 34_494_087_168


@pytest.mark.parametrize(
    "cure",
    [
        {"versions": {"torch": "2.4.0", "transformers": "4.41.2"}},
        {"gpu": "A100-80GB"},
        {"padded": False},
        {"attn_implementation": "flash_attention_2"},
    ],
)
def test_what_cures_the_quadratic_scratch(memplan, cure):
    job = JOB | {"padded": True, "versions": {"torch": "2.3.1"}}
    assert largest(estimate(memplan, job))["bytes"] > 2**31
    assert estimate(memplan, job | cure)["gpu"]["peak_allocated"] < 2**30


def test_grouped_queries_fall_back_to_math_on_a_t4_before_torch_2_14(memplan):
    job = JOB | {"gpu": "T4", "dtype": "float16"}
    assert largest(estimate(memplan, job | {"versions": {"torch": "2.13.0"}}))["bytes"] == 4 * SCORES
    assert largest(estimate(memplan, job | {"versions": {"torch": "2.14.0"}}))["bytes"] < SCORES
    assert largest(estimate(memplan, job | {"versions": {"transformers": "4.53.0"}}))["bytes"] < SCORES


def test_flash_attention_keeps_one_more_output_with_padding(memplan):
    job = JOB | {"attn_implementation": "flash_attention_2", "per_device_train_batch_size": 2}
    plain, padded = (estimate(memplan, job | {"padded": flag})["gpu"]["peak_allocated"] for flag in (False, True))
    one_output_a_layer = 2 * (2 * 4096 * 1024 * 2)
    assert padded - plain == pytest.approx(one_output_a_layer, rel=0.02)


@pytest.mark.parametrize(
    ("trainer", "trl", "crashes"),
    [("sft", "0.16.1", False), ("dpo", "0.16.1", True), ("dpo", "0.29.0", False), ("cpo", "0.29.0", True)],
)
def test_which_trainers_upcast_a_sharded_4bit_model(memplan, trainer, trl, crashes):
    versions = {"trl": trl, "transformers": "4.57.1"}
    result = estimate(memplan, JOB | QLORA | FSDP1 | {"trainer": trainer, "max_length": 128, "versions": versions})
    assert any(finding["id"] == "dpo-kbit-fsdp1" for finding in result["findings"]) == crashes
    assert (result["verdict"] == "will_crash") == crashes


def test_older_loaders_keep_a_quantized_model_off_the_cards(memplan):
    def loading_peak(transformers):
        job = {"model": "meta-llama/Meta-Llama-3-8B", "versions": {"transformers": transformers}}
        return estimate(memplan, JOB | QLORA | FSDP1 | job)["phases"][0]["peak_allocated"]

    assert loading_peak("4.45.2") < loading_peak("5.17.0") / 3


def peaks_by_torch(memplan, job, *releases, phase=None):
    results = [estimate(memplan, job | {"versions": job["versions"] | {"torch": torch}}) for torch in releases]
    return [
        max(row["peak_allocated"] for row in result["phases"] if phase in (None, row["phase"])) for result in results
    ]


def test_torch_2_1_copies_an_unaligned_mask_for_each_head(memplan):
    job = JOB | {"padded": True, "gpu": "A100-80GB", "versions": {"transformers": "4.36.2"}}
    old, new = peaks_by_torch(memplan, job | {"max_length": 4088}, "2.1.2", "2.2.2", phase="forward")
    assert old - new == pytest.approx(MODEL["num_hidden_layers"] * SCORES * 2, rel=0.02)
    old, new = peaks_by_torch(memplan, job, "2.1.2", "2.2.2", phase="forward")
    assert old == new


def test_adamw_of_torch_2_0_holds_one_more_copy_of_the_weights(memplan):
    job = JOB | {"attn_implementation": "eager", "max_length": 16, "optim": "adamw_torch"}
    job |= {"versions": {"transformers": "4.30.2"}}
    old, new = peaks_by_torch(memplan, job, "2.0.1", "2.1.2", phase="optimizer")
    assert old - new == pytest.approx(2 * estimate(memplan, job)["parameters"]["trainable"], rel=0.05)


def test_fsdp1_of_torch_2_0_keeps_frozen_layers_gathered_through_backward(memplan):
    job = JOB | FSDP1 | {"model": "meta-llama/Meta-Llama-3-8B", "use_peft": True, "max_length": 16}
    job |= {
        "attn_implementation": "eager",
        "versions": {"transformers": "4.41.2"},
        "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
    }
    old, new = peaks_by_torch(memplan, job, "2.0.1", "2.1.2", phase="backward")
    one_layer = 2 * 218_112_000
    assert 27 * one_layer < old - new < 32 * one_layer


def test_fsdp2_on_one_rank_needs_no_buffer_from_torch_2_9(memplan):
    job = JOB | {"distributed_type": "FSDP", "num_processes": 1, "fsdp_config": {"fsdp_version": 2}, "max_length": 16}
    job |= {"use_peft": True, "autocast_adapter_dtype": False, "versions": {"transformers": "4.57.1"}}
    old, new = peaks_by_torch(memplan, job, "2.8.0", "2.9.1", phase="forward")
    assert old - new > estimate(memplan, job)["parameters"]["total"]


@pytest.mark.parametrize(("trl", "checkpointed"), [("0.4.7", True), ("0.7.2", False)])
def test_the_first_trl_checkpoints_every_quantized_model(memplan, trl, checkpointed):
    job = JOB | QLORA | {"trainer": "sft", "versions": {"trl": trl, "transformers": "4.31.0"}}
    off, on = (estimate(memplan, job | {"gradient_checkpointing": flag})["gpu"] for flag in (False, True))
    assert (off["peak_allocated"] == on["peak_allocated"]) == checkpointed
