"""What the trainers do that no measured run shows."""

import itertools

import pytest
from jobs import SUMMER_2026, TINY, TINY_MODEL

MODEL = TINY_MODEL | {"vocab_size": 32000}
JOB = TINY | {"model": MODEL, "max_length": 512, "dtype": "bfloat16", "bf16": True, "save_strategy": "no"}
ROW_OF_LOGITS = 512 * 32000 * 4
EVALUATION = {"eval_strategy": "epoch", "compute_metrics": True, "per_device_eval_batch_size": 1}


def fsdp(version, **config):
    config |= {"fsdp_version": version, "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
    return {"distributed_type": "FSDP", "num_processes": 4, "fsdp_config": config}


def results(memplan, *changes):
    return memplan.batch(JOB | change for change in changes)


def peaks(memplan, *changes):
    return [result["gpu"]["peak_allocated"] for result in results(memplan, *changes)]


def errors(result):
    return [finding["id"] for finding in result["findings"] if finding["severity"] == "error"]


@pytest.mark.parametrize("rows", [50, 1000, 1_000_000])
def test_each_evaluated_row_is_kept_twice_at_the_last_join(memplan, rows):
    fewer, more = peaks(memplan, EVALUATION | {"eval_rows": rows}, EVALUATION | {"eval_rows": rows + 10})
    assert more - fewer == pytest.approx(2 * 10 * ROW_OF_LOGITS, rel=0.01)


def test_every_rank_keeps_the_logits_of_all(memplan):
    (peak,) = peaks(memplan, EVALUATION | {"eval_rows": 4000, "distributed_type": "MULTI_GPU", "num_processes": 4})
    assert peak == pytest.approx(2 * 4000 * ROW_OF_LOGITS, rel=0.01)


def test_accumulation_steps_move_the_kept_logits_to_the_host(memplan):
    moving = EVALUATION | {"eval_accumulation_steps": 7}
    few, many = results(memplan, moving | {"eval_rows": 70}, moving | {"eval_rows": 7000})
    assert few["gpu"]["peak_allocated"] == many["gpu"]["peak_allocated"]
    assert many["host"]["rank_peak"] == pytest.approx(2 * 7000 * ROW_OF_LOGITS, rel=0.01)


def test_dpo_returned_every_hidden_state_from_trl_0_19(memplan):
    dpo = {"trainer": "dpo", "use_peft": True, "gradient_checkpointing": True}
    dpo |= {"model": TINY_MODEL | {"num_hidden_layers": 64}, "attn_implementation": "sdpa"}
    before, after = peaks(memplan, dpo | {"versions": {"trl": "0.18.0"}}, dpo | {"versions": {"trl": "0.19.1"}})
    assert after - before > 64 * 2 * 512 * 128 * 4


def test_older_dpo_cuts_a_row_to_the_sum_of_its_parts(memplan):
    job = {"trainer": "dpo", "versions": {"trl": "0.26.0"}}
    parts = {"max_length": 4096, "max_prompt_length": 384, "max_completion_length": 128}
    cut, short = peaks(memplan, job | parts, job)
    assert cut == short


def test_simpo_takes_no_cross_entropy(memplan):
    job = {"trainer": "cpo", "per_device_train_batch_size": 1}
    with_it, without = peaks(memplan, job, job | {"cpo_alpha": 0})
    assert with_it - without > ROW_OF_LOGITS / 2


@pytest.mark.parametrize(
    "change",
    [
        {"trainer": "orpo"},
        {"trainer": "sft", "dataset_kwargs": {"skip_prepare_dataset": True, "add_special_tokens": False}},
        {"trust_remote_code": True, "model": MODEL | {"auto_map": {"AutoModelForCausalLM": "modeling.Own"}}},
    ],
)
def test_what_may_hold_more_than_is_counted_gets_a_warning(memplan, change):
    (result,) = results(memplan, change)
    assert [finding["id"] for finding in result["findings"]] == ["not-counted"]


def test_liger_needs_a_head_that_fsdp2_has_gathered(memplan):
    liger = {"use_liger_kernel": True, "use_peft": True}
    tied = {"model": MODEL | {"tie_word_embeddings": True}}
    found = [errors(result) for result in results(memplan, liger | fsdp(2), liger | fsdp(2) | tied, liger | fsdp(1))]
    assert found == [["liger-fsdp2-untied"], [], []]


def test_liger_leaves_a_family_that_it_does_not_know(memplan):
    neox = {"model": MODEL | {"model_type": "gpt_neox"}}
    plain, patched = peaks(memplan, neox, neox | {"use_liger_kernel": True})
    assert plain == patched


def test_offloading_trades_the_card_for_the_host(memplan):
    sft = {"trainer": "sft", "gradient_checkpointing": False, "model": TINY_MODEL | {"num_hidden_layers": 16}}
    sft |= {"per_device_train_batch_size": 16}
    kept, offloaded = results(memplan, sft, sft | {"activation_offloading": True})
    saved = kept["gpu"]["peak_allocated"] - offloaded["gpu"]["peak_allocated"]
    assert saved > kept["gpu"]["peak_allocated"] / 2
    assert offloaded["host"]["rank_peak"] - kept["host"]["rank_peak"] > saved / 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"trainer": "sft", "label_smoothing_factor": 0.1}, "label_smoothing_factor"),
        ({"trainer": "kto", "use_liger_kernel": True}, "use_liger_kernel"),
        ({"trainer": "cpo", "activation_offloading": True}, "activation_offloading"),
        ({"trainer": "dpo", "precompute_ref_log_probs": True} | fsdp(1), "precompute_ref_log_probs"),
        ({"trainer": "dpo", "sync_ref_model": True, "use_peft": True}, "sync_ref_model"),
        (
            {"trainer": "dpo", "sync_ref_model": True, "deepspeed": {"zero_optimization": {"stage": 3}}},
            "sync_ref_model",
        ),
        ({"trainer": "dpo", "rpo_alpha": 0}, "rpo_alpha"),
        ({"trainer": "sft", "use_peft": True, "chat_template_path": "Qwen/Qwen3-0.6B"}, "chat_template_path"),
        ({"peft_config": {"layer_replication": [[0, 2]]}}, "layer_replication"),
        ({"train_sampling_strategy": "batch_rebalance"}, "train_sampling_strategy"),
        ({"trainer": "sft", "teacher_model_name_or_path": "Qwen/Qwen2.5-32B"}, "teacher_model_name_or_path"),
        ({"env": {"ACCELERATE_USE_DEEPSPEED": "true"}}, "ACCELERATE_USE_DEEPSPEED"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(memplan, change, named):
    (result,) = results(memplan, SUMMER_2026 | change)
    assert result["error"]["status"] == "unsupported"
    assert named in result["error"]["message"]


def test_every_trainer_runs_under_every_sharding(memplan):
    trainers = [{"trainer": name} for name in ("sft", "dpo", "cpo", "orpo", "kto", "reward")]
    shardings = [{}, {"distributed_type": "MULTI_GPU", "num_processes": 2}, fsdp(1), fsdp(2)]
    others = [{"eval_strategy": "epoch"}, {"use_peft": True}, {"versions": {"trl": "0.19.1"}, "use_peft": True}]
    changes = [a | b | c for a, b, c in itertools.product(trainers, shardings, others)]
    assert [result["verdict"] for result in results(memplan, *changes)] == ["fits"] * len(changes)
