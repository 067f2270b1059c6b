"""ms-swift's commands, configs and variables."""

import json

import pytest
from jobs import TINY_MODEL

HIDDEN, VOCABULARY, LENGTH = 128, 32000, 512
MODEL = TINY_MODEL | {
    "hidden_size": HIDDEN,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 2048,
    "torch_dtype": "bfloat16",
}
MIXTURE = {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
JOB = f"--model model --dataset rows.jsonl --max_length {LENGTH}"
SFT = f"swift sft {JOB}"
TWO = "CUDA_VISIBLE_DEVICES=0,1 NPROC_PER_NODE=2"


class Script:
    """Writes a shell script beside a small model, and runs memplan there."""

    def __init__(self, memplan, path):
        self.memplan, self.path = memplan, path
        (path / "model").mkdir()
        self.write("model/config.json", MODEL)

    def write(self, name, content):
        (self.path / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def estimate(self, text, *words):
        self.write("job.sh", text)
        return self.memplan.estimate("job.sh", "--gpu", "A40", *words, cwd=self.path)

    def refusal(self, text):
        self.write("job.sh", text)
        return self.memplan.refusal("estimate", "job.sh", "--gpu", "A40", cwd=self.path)

    def plans(self, text, *words):
        self.write("job.sh", text)
        return json.loads(self.memplan.output("plan", "job.sh", "--json", *words, cwd=self.path))["plans"]


@pytest.fixture
def script(memplan, tmp_path):
    return Script(memplan, tmp_path)


def peak(result):
    return result["gpu"]["peak_allocated"]


def settings(result):
    return {each["key"]: each["value"] for each in result["assumed"] + result["given"]}


def phases(result):
    return [phase["phase"] for phase in result["phases"]]


def test_its_defaults_are_checkpointed_lora_on_one_row(script):
    result = script.estimate(SFT)
    assert (result["verdict"], result["findings"]) == ("fits", [])
    wanted = {"lora_r": 8, "per_device_train_batch_size": 1, "gradient_checkpointing": True, "bf16": True}
    assert wanted.items() <= settings(result).items()
    assert result["parameters"]["trainable"] == 2 * 8 * (4 * 2 * HIDDEN + 3 * (HIDDEN + 256))


@pytest.mark.parametrize("key", ["tuner_type", "train_type"])
def test_full_tuning_in_either_spelling(script, key):
    parameters = script.estimate(f"{SFT} --{key} full")["parameters"]
    assert parameters["trainable"] == parameters["total"]


def test_a_step_has_sixteen_rows_on_all_ranks(script):
    result = script.estimate(f"{TWO} {SFT} --per_device_train_batch_size 3")
    assert settings(result)["gradient_accumulation_steps"] == 3
    assert settings(result)["gradient_checkpointing_kwargs.use_reentrant"] is False


def test_fp32_weights_get_fp16_mixed_precision(script):
    found = settings(script.estimate(f"{SFT} --torch_dtype float32 --quant_method bnb --quant_bits 4"))
    assert (found["fp16"], found["bf16"], found["bnb_4bit_compute_dtype"]) == (True, False, "float32")


@pytest.mark.parametrize("command", [f"{SFT} --use_logits_to_keep false", f"swift pt {JOB}"])
def test_prompts_get_logits_only_if_they_are_scored_or_asked_for(script, command):
    half = ("--min_prompt_length", LENGTH // 2)
    saved = peak(script.estimate(command, *half)) - peak(script.estimate(SFT, *half))
    assert saved == pytest.approx(3 * 4 * VOCABULARY * LENGTH // 2, rel=0.1)


def test_weights_for_tokens_undo_ligers_fused_loss(script):
    def logits(scale):
        return script.estimate(f"{SFT} --use_liger_kernel true --loss_scale {scale}")["gpu"]["at_peak"].get("logits", 0)

    assert logits("last_round+ignore_empty_think") < 4 * VOCABULARY * LENGTH
    assert logits("hermes") >= 3 * 4 * VOCABULARY * LENGTH


def test_an_unknown_option_may_be_short_for_one_that_counts(script):
    result = script.estimate(f"{SFT} --per_device_train_batch 16")
    assert (result["verdict"], result["findings"][0]["id"]) == ("tight", "unknown-key")


def test_rows_are_not_cut_unless_it_is_told_to(script):
    result = script.estimate("swift sft --model model --dataset rows.jsonl")
    assert (result["verdict"], result["findings"][0]["id"]) == ("tight", "length-unknown")


@pytest.mark.parametrize(("options", "length"), [("", 2048), ("--max_length 256 --packing_length 1024", 1024)])
def test_packed_rows_are_as_long_as_they_may_be(script, options, length):
    result = script.estimate(f"swift sft --model model --packing true --attn_impl flash_attn {options}")
    assert (result["verdict"], settings(result)["max_length"]) == ("fits", length)


def test_it_evaluates_when_it_saves_if_it_has_rows_for_that(script):
    assert phases(script.estimate(f"{SFT} --eval_strategy steps"))[-2:] == ["optimizer", "save"]
    assert "evaluate" in phases(script.estimate(f"{SFT} --split_dataset_ratio 0.1"))
    assert phases(script.estimate(f"{SFT} --val_dataset a --save_strategy no"))[-1] == "optimizer"


def test_rlhf_is_dpo_unless_it_is_told_otherwise(script):
    assert settings(script.estimate(f"swift rlhf {JOB}"))["trainer"] == "dpo"
    assert settings(script.estimate(f"swift rlhf {JOB} --rlhf_type simpo"))["trainer"] == "cpo"


def test_preference_trainers_keep_the_adapters_of_a_quantized_model_wide(script):
    commands = (f"{command} {JOB} --quant_method bnb --quant_bits 4" for command in ("swift sft", "swift rlhf"))
    plain, preference = (script.estimate(command)["gpu"]["at_peak"]["adapters"] for command in commands)
    assert preference == plain


def test_targets_are_names_or_one_pattern(script):
    by_name, by_pattern = (
        script.estimate(f"{SFT} {targets}")["parameters"]["trainable"]
        for targets in ("--target_modules q_proj v_proj", "--target_regex '.*0.*[qv]_proj'")
    )
    assert by_name == 2 * by_pattern == 2 * 2 * 8 * 2 * HIDDEN


def test_all_linear_leaves_fused_experts_alone(script):
    script.write("model/config.json", MODEL | MIXTURE | {"head_dim": 64})
    assert script.estimate(SFT)["parameters"]["trainable"] == 2 * 8 * 4 * 2 * HIDDEN


@pytest.mark.parametrize(
    ("option", "key", "value"),
    [
        ("--deepspeed zero2", "deepspeed.zero_optimization.reduce_bucket_size", 200_000_000),
        ("--deepspeed zero3_offload", "deepspeed.zero_optimization.offload_param.device", "cpu"),
        ("""--deepspeed '{"zero_optimization": {"stage": 1}}'""", "deepspeed.zero_optimization.stage", 1),
        ("--fsdp fsdp2", "fsdp_config.activation_checkpointing", True),
        (
            """--accelerator_config '{"gradient_accumulation_kwargs": {"num_steps": 5}}'""",
            "gradient_accumulation_steps",
            5,
        ),
    ],
)
def test_presets_and_json_options(script, option, key, value):
    result = script.estimate(f"{TWO} {SFT} {option}")
    assert (settings(result)[key], result["findings"]) == (value, [])


def test_one_process_spreads_its_model_over_the_cards(script):
    assert settings(script.estimate(f"CUDA_VISIBLE_DEVICES=0,1 {SFT}"))["device_map"] == "auto"


def test_every_way_to_start_it_is_one_job(script, memplan):
    keys = {"model": "model", "tuner_type": "lora", "dataset": ["a"], "max_length": LENGTH, "deepspeed": "zero3"}
    script.write("sft.json", keys | {"ENV": {"NPROC_PER_NODE": 2}})
    commands = [
        f"{TWO} {SFT} --deepspeed zero3\nswift infer --adapters output/sft --stream true",
        f"torchrun --nproc_per_node 2 swift/cli/sft.py {JOB} --deepspeed zero3",
        "swift sft sft.json",
    ]
    results = [*map(script.estimate, commands), memplan.estimate("sft.json", "--gpu", "A40", cwd=script.path)]
    assert {(peak(result), result["verdict"]) for result in results} == {(peak(results[0]), "fits")}


def test_the_shell_and_options_override_a_config(script):
    script.write("sft.json", {"model": "model", "max_length": 64, "ENV": {"NPROC_PER_NODE": 2}})
    found = settings(script.estimate("NPROC_PER_NODE=4 swift sft sft.json --max_length 128"))
    assert (found["num_processes"], found["max_length"]) == (4, 128)


def test_images_are_sized_by_its_variables(script):
    job = "swift sft --model Qwen/Qwen3-VL-2B-Instruct --dataset a --max_length 1024 --gradient_accumulation_steps 1"
    assert settings(script.estimate(f"IMAGE_MAX_TOKEN_NUM=64 {job}"))["max_pixels"] == 64 * 32 * 32
    assert script.estimate(f"MAX_PIXELS=50176 {SFT}")["verdict"] == "fits"  # a model of text has no use for it


def test_a_plugin_leaves_a_doubt(script):
    assert script.estimate(f"{SFT} --external_plugins mine.py")["verdict"] == "tight"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"megatron sft {JOB}", "Megatron"),
        ("swift infer --model model", "'swift infer' starts no job"),
        (f"swift rlhf {JOB} --rlhf_type grpo", "job.sh:1: rlhf_type: ms-swift's own trainer for grpo"),
        (f"swift rlhf {JOB} --ref_model other", "ref_model"),
        (f"{SFT} --tuner_type vera", "the tuner 'vera'"),
        (f"{SFT} --num_labels 2", "num_labels"),
        (f"{SFT} --quant_method hqq --quant_bits 4", "'hqq'"),
        (f"{SFT} --sequence_parallel_size 2", "sequence parallelism"),
        (f"{SFT} --target_modules all-linear lm_head", "name the modules"),
        (f"{SFT} --tuner_type full --freeze_parameters_ratio 0.5", "freeze_parameters_ratio"),
        (f"{SFT} --callbacks lisa", "the callback 'lisa'"),
        (f"FPS_MAX_FRAMES=12 {SFT}", "video input"),
        (f"CUDA_VISIBLE_DEVICES=0,1,2,3 NPROC_PER_NODE=2 {SFT}", "4 cards are visible and NPROC_PER_NODE is 2"),
        (f"CUDA_VISIBLE_DEVICES=0,1 {SFT} --deepspeed zero2", "only with a rank for each card"),
        (f"{SFT} --packing true", "packing: ms-swift takes it only with `attn_impl: flash_attn`"),
        (f"swift rlhf {JOB} --rlhf_type orpo --padding_free true --attn_impl flash_attn", "only DPO and KTO"),
        (f"{TWO} {SFT} --fsdp full_shard", "is not `fsdp2`, JSON or a file"),
    ],
)
def test_refusals_and_its_own_errors(script, command, words):
    assert words in script.refusal(command)


def test_plans_are_in_its_words(script):
    script.write("model/config.json", MODEL | {"hidden_size": 2048, "num_attention_heads": 16, "vocab_size": 200_000})
    job = f"{TWO} swift sft --model model --train_type full --max_length 128 --gradient_accumulation_steps 4"
    changes = [plan["changes"] for plan in script.plans(job, "--gpu", "A40", "--gpu_memory", "8GiB")]
    assert any(each.get("deepspeed") == "zero3" for each in changes)
    assert any(each.get("train_type") == "lora" for each in changes)
    assert not any("distributed_type" in each or "fsdp_config" in each for each in changes)
