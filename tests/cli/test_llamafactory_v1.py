"""LLaMA-Factory's v1 trainer, and the losses that weigh tokens."""

import json

import pytest
from jobs import SUMMER_2026, TINY, TINY_MODEL
from launching import Folder, ranks

V1 = {"model": "config.json", "train_dataset": "rows.json", "cutoff_len": 64, "dist_config": {"name": "fsdp2"}}
LORA = {"peft_config": {"name": "lora", "r": 4}}


@pytest.fixture
def folder(memplan, tmp_path):
    return Folder(memplan, tmp_path)


def estimate(folder, recipe, words="v1.yaml"):
    folder.write("v1.yaml", json.dumps(recipe))
    return folder.memplan.estimate("--gpu", "A40", *words.split(), cwd=folder.path)


def test_its_file_and_its_command_are_one_job_which_is_sharded_only_on_ranks(folder):
    alone = estimate(folder, V1)
    assert alone["gpu"] == estimate(folder, V1, "-- USE_V1=1 llamafactory-cli sft v1.yaml")["gpu"]
    sharded = estimate(folder, V1, "v1.yaml --visible_gpus 4")
    assert (ranks(alone), ranks(sharded)) == (1, 4)
    assert sharded["gpu"]["at_peak"]["optimizer"] < alone["gpu"]["at_peak"]["optimizer"] / 3


def test_only_its_later_release_keeps_the_last_gradients(folder):
    def forward(words):
        return next(
            each["peak_allocated"] for each in estimate(folder, V1, words)["phases"] if each["phase"] == "forward"
        )

    kept = forward("v1.yaml") - forward("v1.yaml --versions.llamafactory 0.9.5")
    assert kept == pytest.approx(4 * estimate(folder, V1)["parameters"]["total"], rel=0.01)


def test_flash_attention_fails_on_its_fp32_weights_until_they_are_sharded(folder):
    recipe = V1 | {"flash_attn": "flash_attention_2"}
    assert estimate(folder, recipe)["verdict"] == "will_crash"
    assert estimate(folder, recipe, "v1.yaml --visible_gpus 2")["verdict"] == "fits"


@pytest.mark.parametrize(
    ("keys", "words", "message"),
    [
        ({"optim_config": {"name": "muon"}} | LORA, "v1.yaml", "optim_config.name"),
        ({"kernel_config": {"name": "liger_kernel"}}, "v1.yaml", "kernel_config.name"),
        ({"init_config": {"name": "init_on_meta"}}, "v1.yaml", "'init_on_meta'"),
        ({"cp_size": 2}, "v1.yaml", "cp_size"),
        ({"train_dataset": "data/dpo_demo.yaml"}, "v1.yaml", "DPO"),
        ({"batching_strategy": "dynamic_batching"}, "v1.yaml", "batching_strategy"),
        ({"global_batch_size": 3}, "v1.yaml --visible_gpus 2", "global_batch_size: it must be a multiple of the 2"),
        ({}, "v1.yaml --optim adamw_8bit", "optim: LLaMA-Factory's v1 trainer has no key for it"),
        ({}, "-- USE_V1=1 llamafactory-cli rm v1.yaml", "'rm'"),
        ({}, "-- llamafactory-cli train v1.yaml", "without USE_V1=1"),
    ],
)
def test_what_is_not_modelled_is_named(folder, keys, words, message):
    folder.write("v1.yaml", json.dumps(V1 | keys))
    assert message in folder.memplan.refusal("estimate", *words.split(), cwd=folder.path)


def test_its_plans_are_in_its_own_keys(folder):
    folder.write("config.json", json.dumps(TINY_MODEL | {"vocab_size": 100_000}))
    folder.write("v1.yaml", json.dumps(V1 | LORA | {"cutoff_len": 1024, "micro_batch_size": 4}))
    words = ["plan", "v1.yaml", "--gpu", "A40", "--gpu_memory", "6GiB", "--json"]
    plans = json.loads(folder.memplan.output(*words, cwd=folder.path))["plans"]
    assert plans[0]["changes"] == {"micro_batch_size": 2, "global_batch_size": 4}


def test_each_tools_switch_for_a_weighted_loss_is_the_one_setting(memplan):
    job = TINY | {"model": TINY_MODEL | {"vocab_size": 50_000}, "per_device_train_batch_size": 2}
    factory, axolotl = job | {"tool": "llamafactory", "finetuning_type": "full"}, job | {"tool": "axolotl"}
    requests = [factory, factory | {"use_asft_loss": True}, factory | {"loss_type": "asft"}]
    requests += [axolotl, axolotl | {"use_dft": True}, axolotl | {"loss_type": "dft"}]
    results = [result["gpu"] for result in memplan.batch(requests)]
    for plain, by_switch, by_setting in (results[:3], results[3:]):
        assert plain != by_switch == by_setting


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tool": "llamafactory", "use_asft_loss": True}, "no reference model for ASFT under LoRA"),
        ({"tool": "axolotl", "loss_type": "asft"}, "'asft' loss is not modelled"),
        ({"loss_type": "dft"}, "'dft' loss is not modelled"),
        ({"trainer": "sft", "loss_type": "dft", "use_liger_kernel": True} | SUMMER_2026, "beside a fused loss"),
    ],
)
def test_a_weighted_loss_that_its_trainer_lacks_is_named(memplan, keys, message):
    [result] = memplan.batch([TINY | keys])
    assert message in result["error"]["message"]
