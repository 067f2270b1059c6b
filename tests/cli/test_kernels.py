"""Fused kernels: what each saves, how Axolotl turns it on, and what is refused. test_measured.py has the real runs."""

import pytest
from test_tools import AXOLOTL, HIDDEN, LAYERS, LORA, MODEL, VOCABULARY, Folder

CUT = {"plugins": ["axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin"]}
LIGER = {"plugins": ["axolotl.integrations.liger.LigerPlugin"]}
TOKENS = AXOLOTL["sequence_len"] * AXOLOTL["micro_batch_size"]
AUTOMATIC = LORA | {"lora_mlp_kernel": None}
MIXTURE = MODEL | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
ZERO3 = {"deepspeed": {"zero_optimization": {"stage": 3}, "bf16": {"enabled": True}}}


@pytest.fixture
def folder(memplan, tmp_path):
    return Folder(memplan, tmp_path)


def phase(result, name):
    return next(each["peak_allocated"] for each in result["phases"] if each["phase"] == name)


def finding_ids(result):
    return [finding["id"] for finding in result["findings"]]


def test_cut_cross_entropy_makes_no_logits_in_training_or_evaluation(folder):
    job = AXOLOTL | LORA | {"val_set_size": 0.1, "eval_steps": 5}
    plain, cut = folder.estimate(job), folder.estimate(job | CUT)
    for name in ("forward", "evaluate"):
        assert phase(plain, name) - phase(cut, name) > 4 * TOKENS * VOCABULARY
    assert folder.estimate(job | CUT | {"cut_cross_entropy": False})["gpu"] == plain["gpu"]


def test_its_fp32_sum_is_a_head_in_fp32(folder):
    job = AXOLOTL | CUT | {"unfrozen_parameters": ["lm_head"], "sequence_len": 64}
    narrow, wide = folder.estimate(job), folder.estimate(job | {"cut_cross_entropy_accum_c_fp32": True})
    assert phase(wide, "backward") - phase(narrow, "backward") == pytest.approx(4 * VOCABULARY * HIDDEN, rel=0.1)


def test_each_of_ligers_switches_saves_by_itself(folder):
    plain = phase(folder.estimate(AXOLOTL), "forward")
    switches = ["liger_rms_norm", "liger_glu_activation", "liger_cross_entropy", "liger_fused_linear_cross_entropy"]
    peaks = [phase(folder.estimate(AXOLOTL | LIGER | {switch: True}), "forward") for switch in switches]
    assert max(peaks) < plain
    assert len(set(peaks)) == len(switches)


def test_trainer_takes_ligers_switches_from_its_config(folder):
    job = {"model": "model", "max_length": 512, "use_liger_kernel": True}
    off = dict.fromkeys(["rope", "rms_norm", "swiglu", "fused_linear_cross_entropy"], False)
    assert phase(folder.estimate(job | {"liger_kernel_config": off}), "backward") == phase(
        folder.estimate(job | {"use_liger_kernel": False}), "backward"
    )
    assert "only with" in folder.refusal(job | {"liger_kernel_config": {"cross_entropy": True}})
    assert "under a trainer of TRL" in folder.refusal(job | {"trainer": "sft", "liger_kernel_config": off})


def test_axolotl_turns_its_lora_kernels_on_unless_one_is_named(folder):
    named = dict.fromkeys(["lora_mlp_kernel", "lora_qkv_kernel", "lora_o_kernel"], True)
    automatic, one, none = (
        phase(folder.estimate(AXOLOTL | LORA | keys), "forward") for keys in (AUTOMATIC, {"lora_o_kernel": True}, {})
    )
    assert automatic == phase(folder.estimate(AXOLOTL | LORA | named), "forward")
    assert none - one == pytest.approx(2 * TOKENS * HIDDEN * LAYERS, rel=0.05)  # it keeps its input in bf16, not fp32
    assert automatic < one


def test_a_lora_kernel_needs_an_adapter_on_each_of_its_layers(folder):
    job = AXOLOTL | LORA | {"lora_target_linear": False, "lora_target_modules": ["q_proj", "v_proj", "up_proj"]}
    assert folder.estimate(job | {"lora_mlp_kernel": None})["gpu"] == folder.estimate(job)["gpu"]


def test_the_tiled_mlp_keeps_nothing_as_wide_as_the_mlp(folder):
    job = AXOLOTL | CUT
    saved = phase(folder.estimate(job), "forward") - phase(folder.estimate(job | {"tiled_mlp": True}), "forward")
    assert saved > 3 * 2 * TOKENS * MODEL["intermediate_size"] * LAYERS


def test_quantized_experts_take_a_quarter(folder):
    job = AXOLOTL | {"adapter": "qlora", "load_in_4bit": True, "lora_target_modules": ["q_proj"], "base_model": MIXTURE}
    plain, quantized = folder.estimate(job), folder.estimate(job | {"quantize_moe_experts": True})
    experts = LAYERS * 4 * 3 * HIDDEN * MODEL["intermediate_size"]
    assert experts / 2 < phase(quantized, "prepare") < experts
    [warning] = [each for each in plain["findings"] if each["id"] == "moe-experts-not-quantized"]
    assert warning["fix"] == {"quantize_moe_experts": True}
    assert "moe-experts-not-quantized" not in finding_ids(quantized)


def test_packed_rows_need_no_mask_with_sdpas_kernel_for_them(folder):
    job = AXOLOTL | LORA | {"sample_packing": True, "attn_implementation": "sdpa", "sequence_len": 4096}
    assert phase(folder.estimate(job), "forward") < phase(folder.estimate(job | {"sdpa_varlen": False}), "forward")


def test_a_plugin_that_only_logs_changes_nothing(folder):
    logged = AXOLOTL | {"plugins": ["axolotl.integrations.swanlab.SwanLabPlugin"], "swanlab_project": "mine"}
    assert folder.estimate(logged)["gpu"] == folder.estimate(AXOLOTL)["gpu"]


def test_axolotls_batch_size_is_that_of_a_step(folder):
    by_total, by_count = ({"batch_size": 8}, {"gradient_accumulation_steps": 4})
    assert folder.estimate(AXOLOTL | by_total)["gpu"] == folder.estimate(AXOLOTL | by_count)["gpu"]
    assert folder.estimate(AXOLOTL | by_total)["gpu"] != folder.estimate(AXOLOTL)["gpu"]
    assert "batch_size: Axolotl takes only one" in folder.refusal(AXOLOTL | by_total | by_count)


def test_rays_workers_are_ranks_and_its_own_memory_is_unknown(folder):
    result = folder.estimate(AXOLOTL | {"use_ray": True, "ray_num_workers": 4})
    assert result["verdict"] == "tight"
    assert result["gpu"]["peak_allocated"] == folder.estimate(AXOLOTL, "--num_processes", 4)["gpu"]["peak_allocated"]


def test_axolotl_leaves_the_embeddings_to_the_root_of_fsdp2(folder):
    """So its fused losses find the head gathered."""
    sharded = {"fsdp_version": 2, "fsdp_config": {"auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}}
    assert folder.estimate(AXOLOTL | LORA | CUT | sharded, "--num_processes", 2)["verdict"] == "fits"


@pytest.mark.parametrize(
    ("recipe", "text"),
    [
        (CUT | ZERO3, "plugins: Cut Cross Entropy under ZeRO-3"),
        (CUT | {"bf16": False}, "16-bit"),
        (CUT | {"cut_cross_entropy_c_grad_chunk_size": 128}, "cut_cross_entropy_c_grad_chunk_size: "),
        (ZERO3 | {"tiled_mlp": True}, "tiled_mlp: the tiled MLP with DDP, DeepSpeed or FSDP1"),
        ({"tiled_mlp": True, "tiled_mlp_use_original_mlp": False}, "the compiled MLP"),
        (LORA | {"load_in_8bit": True, "lora_qkv_kernel": True}, "lora_qkv_kernel: Axolotl does not take it"),
        (LIGER | {"tiled_mlp": True, "liger_glu_activation": True}, "needs `tiled_mlp_use_original_mlp: true`"),
        (LORA | {"quantize_moe_experts": True}, "quantize_moe_experts: it needs"),
        (
            {"base_model": MODEL | {"model_type": "qwen3", "num_key_value_heads": 8}, "fused_attn_kernel": True},
            "fused_attn_kernel: ",
        ),
    ],
)
def test_what_is_not_modelled_is_refused_by_its_key(folder, recipe, text):
    assert text in folder.refusal(AXOLOTL | recipe)


def test_only_axolotl_takes_muon_by_name(folder):
    assert folder.estimate(AXOLOTL | {"optimizer": "muon"})["verdict"] == "fits"
    assert (
        folder.estimate({}, "--", "trl", "sft", "--model_name_or_path", "model", "--optim", "muon")["verdict"]
        == "tight"
    )
