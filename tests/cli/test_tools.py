"""Axolotl's and LLaMA-Factory's files and commands."""

import json

import pytest
from jobs import TINY_MODEL

HIDDEN, VOCABULARY, LAYERS = 512, 8000, 8
MODEL = TINY_MODEL | {
    "hidden_size": HIDDEN,
    "intermediate_size": 2048,
    "num_attention_heads": 8,
    "num_hidden_layers": LAYERS,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 8192,
}
AXOLOTL = {"base_model": "model", "sequence_len": 512, "micro_batch_size": 2, "learning_rate": 0.001}
FACTORY = {
    "model_name_or_path": "model",
    "template": "default",
    "cutoff_len": 512,
    "per_device_train_batch_size": 2,
    "bf16": True,
}
FLASH = {"attn_implementation": "flash_attention_2"}
EXPANDABLE = ["--pytorch_cuda_alloc_conf", "expandable_segments:True"]
LORA = {"adapter": "lora", "lora_r": 4, "lora_target_linear": True, "lora_mlp_kernel": False}


class Folder:
    """Writes a recipe beside a small model, and runs memplan there."""

    def __init__(self, memplan, path):
        self.memplan, self.path = memplan, path
        (path / "model").mkdir()
        (path / "model/config.json").write_text(json.dumps(MODEL))

    def write(self, recipe):
        (self.path / "job.yml").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in recipe.items()))

    def estimate(self, recipe, *words):
        self.write(recipe)
        return self.memplan.estimate("--gpu", "A40", *([] if "--" in words else ["job.yml"]), *words, cwd=self.path)

    def refusal(self, recipe):
        self.write(recipe)
        return self.memplan.refusal("estimate", "job.yml", cwd=self.path)


@pytest.fixture
def folder(memplan, tmp_path):
    return Folder(memplan, tmp_path)


def peak(result):
    return result["gpu"]["peak_allocated"]


def weights(result):
    return result["gpu"]["at_peak"]["weights"]


def assumed(result):
    return {each["key"]: each["value"] for each in result["assumed"]}


def messages(result):
    return " ".join(finding["message"] for finding in result["findings"])


@pytest.mark.parametrize("recipe", [AXOLOTL, FACTORY], ids=["axolotl", "llamafactory"])
def test_the_keys_of_a_long_run_mean_the_same_to_a_tool(folder, recipe):
    keys = {"resume_from_checkpoint": "out/checkpoint-5", "group_by_length": True, "dataloader_num_workers": 3}
    fresh, result = folder.estimate(recipe), folder.estimate(recipe | keys)
    assert "not a known key" not in messages(result)
    assert result["host"]["workers"] > fresh["host"]["workers"]
    assert result["phases"][1]["peak_allocated"] > fresh["phases"][1]["peak_allocated"]


def test_axolotl_may_resume_by_itself_and_starts_a_worker_for_each_rank(folder):
    result = folder.estimate(AXOLOTL | {"auto_resume_from_checkpoints": True}, "--num_processes", "4")
    named = folder.estimate(AXOLOTL | {"resume_from_checkpoint": "out"}, "--num_processes", "4")
    assert (result["phases"], assumed(result)["dataloader_num_workers"]) == (named["phases"], 4)


def test_axolotl_packs_into_the_row_of_a_padding_free_job(folder):
    packed = folder.estimate(AXOLOTL | FLASH | {"sample_packing": True})
    plain = {"model": "model", "max_length": 512, "per_device_train_batch_size": 2, "padding_free": True, "bf16": True}
    plain["versions"] = packed["versions"]
    assert peak(packed) == peak(folder.estimate(plain | FLASH, *EXPANDABLE))
    assert messages(packed) == ""


def test_axolotl_leaves_norms_and_embeddings_wide_only_in_a_plain_full_fine_tune(folder):
    widened = 2 * VOCABULARY * HIDDEN + (2 * LAYERS + 1) * HIDDEN
    assert weights(folder.estimate(AXOLOTL)) - weights(folder.estimate(AXOLOTL | FLASH)) == 2 * widened
    assert weights(folder.estimate(AXOLOTL | LORA)) == weights(folder.estimate(AXOLOTL | LORA | FLASH))


def test_an_fsdp_list_means_the_first_version(folder):
    config = {
        "fsdp_config": {"fsdp_cpu_ram_efficient_loading": True, "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
    }
    for extra, version in [({}, 2), ({"fsdp": ["full_shard", "auto_wrap"]}, 1)]:
        result = folder.estimate(AXOLOTL | config | extra, "--visible_gpus", 2)
        assert assumed(result)["fsdp_config.version"] == version
        assert "reaches nothing" not in messages(result)


def test_llamafactory_trains_fp32_weights_unless_told_not_to(folder):
    full = FACTORY | {"finetuning_type": "full"}
    narrow = weights(folder.estimate(full | {"pure_bf16": True}, *EXPANDABLE))
    assert weights(folder.estimate(full, *EXPANDABLE)) == pytest.approx(2 * narrow, rel=1e-3)
    sharded = folder.estimate(full | {"deepspeed": "examples/deepspeed/ds_z3_config.json"}, "--visible_gpus", 2)
    assert assumed(sharded)["upcast_trainable"] is False
    assert "the one that LLaMA-Factory ships" in messages(sharded)


def test_llama_pro_keeps_the_activations_of_the_frozen_layers_between(folder):
    freeze = FACTORY | {"finetuning_type": "freeze", "freeze_trainable_layers": 4, "cutoff_len": 2048}
    last, spread = folder.estimate(freeze), folder.estimate(freeze | {"use_llama_pro": True})
    assert weights(last) == weights(spread) < weights(folder.estimate(freeze | {"finetuning_type": "full"}))
    assert peak(spread) > 1.2 * peak(last)
    assert "must divide the 8 layers" in folder.refusal(freeze | {"use_llama_pro": True, "freeze_trainable_layers": 3})


@pytest.mark.parametrize(("stage", "rows", "copies"), [("dpo", 4, 4), ("kto", 2, 5), ("rm", 4, 2)])
def test_llamafactory_holds_whole_logits_in_fp32(folder, stage, rows, copies):
    result = folder.estimate(FACTORY | {"stage": stage})
    assert peak(result) - weights(result) > copies * 4 * rows * 511 * VOCABULARY


@pytest.mark.parametrize("recipe", [AXOLOTL, FACTORY])
def test_a_rank_starts_on_every_card(folder, recipe):
    assert assumed(folder.estimate(recipe, "--visible_gpus", 4))["num_processes"] == 4


@pytest.mark.parametrize(
    ("recipe", "command", "changes", "flags"),
    [
        (AXOLOTL, "axolotl train job.yml --micro-batch-size 4 --no-bf16", {"micro_batch_size": 4, "bf16": False}, ""),
        (AXOLOTL, "axolotl train job.yml --num-processes 2", {}, "--num_processes 2"),
        (AXOLOTL, "axolotl train job.yml --launcher torchrun -- --nproc_per_node=2", {}, "--num_processes 2"),
        (AXOLOTL, "accelerate launch -m axolotl.cli.train job.yml --sequence_len=1024", {"sequence_len": 1024}, ""),
        (FACTORY, "llamafactory-cli train job.yml quantization_bit=4", {"quantization_bit": 4}, ""),
        (FACTORY, "FORCE_TORCHRUN=1 lmf train job.yml", {}, "--launcher torchrun"),
        (FACTORY, "NNODES=2 NPROC_PER_NODE=2 lmf train job.yml", {}, "--num_processes 4 --num_machines 2"),
    ],
)
def test_a_command_gives_the_job_of_the_changed_file(folder, recipe, command, changes, flags):
    commanded = peak(folder.estimate(recipe, "--", *command.split()))
    assert commanded == pytest.approx(peak(folder.estimate(recipe | changes, *flags.split())), rel=0.02)
    assert commanded != pytest.approx(peak(folder.estimate(recipe)), rel=1e-4)


def test_a_script_is_read_for_its_training_command(folder):
    folder.write(FACTORY)
    (folder.path / "run.sh").write_text("lmf train job.yml cutoff_len=64\nlmf export merge_sft.yml\n")
    scripted = folder.memplan.estimate("run.sh", "--gpu", "A40", cwd=folder.path)
    assert peak(scripted) == peak(folder.estimate(FACTORY | {"cutoff_len": 64}))


def test_a_flag_changes_the_recipe_in_either_spelling(folder):
    expected = peak(folder.estimate(AXOLOTL | LORA | {"adapter": "qlora", "load_in_4bit": True, "sequence_len": 256}))
    assert peak(folder.estimate(AXOLOTL | LORA, "--load_in_4bit", "true", "--max_length", 256)) == expected
    assert peak(folder.estimate(AXOLOTL | LORA, "--load_in_4bit", "true", "--sequence_len", 256)) == expected


@pytest.mark.parametrize(
    ("recipe", "text"),
    [
        (AXOLOTL | {"sequence_len": "long"}, "job.yml:2: sequence_len: "),
        (AXOLOTL | {"plugins": ["a.KDPlugin"]}, "job.yml:5: plugins: the plugin 'KDPlugin' is not modelled"),
        (AXOLOTL | {"gptq": True}, "job.yml:5: gptq: the model is no GPTQ checkpoint"),
        (AXOLOTL | {"model_type": "AutoModelForSequenceClassification"}, "job.yml:5: model_type: "),
        (AXOLOTL | {"device_map": "cpu"}, "job.yml:5: device_map: "),
        (AXOLOTL | {"rl": "ebft"}, "job.yml:5: rl: energy-based"),
        (AXOLOTL | {"fsdp_config": 3}, "job.yml:5: fsdp_config: expected an object"),
        (AXOLOTL | {"deepspeed": "mine.json"}, "there is no file"),
        (FACTORY | {"use_badam": True}, "job.yml:6: use_badam: BAdam is not modelled"),
        (FACTORY | {"template": "llava", "dataset": "mllm_demo"}, "job.yml:6: dataset: image input is not modelled"),
        (FACTORY | {"quantization_bit": 4, "quantization_method": "hqq"}, "quantization_method: quantizing by"),
    ],
)
def test_a_refusal_names_the_users_key(folder, recipe, text):
    assert text in folder.refusal(recipe)


@pytest.mark.parametrize("start", ["python src/train.py", "torchrun --nproc_per_node 1 src/train_bash.py"])
def test_llama_factorys_script_is_known_by_its_options_or_file(folder, start):
    recipe = FACTORY | {"cutoff_len": 4096}
    options = [word for key, value in recipe.items() for word in (f"--{key}", value)]
    launcher = ["--launcher", "none" if start.startswith("python") else "torchrun"]
    expected = peak(folder.estimate(recipe, *launcher))
    assert peak(folder.estimate(FACTORY, "--", *start.split(), *options)) == expected
    assert peak(folder.estimate(FACTORY, "--", *start.split(), "job.yml", "cutoff_len=4096")) == expected


def test_axolotls_float32_changes_nothing_and_is_told_once(folder):
    result = folder.estimate(AXOLOTL | {"float32": True}, "job.yml", "--", "axolotl", "train", "job.yml")
    assert peak(result) == peak(folder.estimate(AXOLOTL))
    assert messages(result).count("float32: reaches nothing") == 1


@pytest.mark.parametrize(("torch", "dtype"), [("2.2.2", "float16"), ("2.3.1", "bfloat16")])
def test_axolotl_takes_fp16_on_a_t4_until_torch_emulates_bf16(folder, torch, dtype):
    assert assumed(folder.estimate(AXOLOTL | LORA, "--gpu", "T4", "--versions.torch", torch))["dtype"] == dtype


def test_an_unknown_key_gets_the_tools_nearest(folder):
    assert "did you mean 'sample_packing'" in messages(folder.estimate(AXOLOTL | {"sample_paking": True}))
    assert "did you mean 'cutoff_len'" in messages(folder.estimate(FACTORY | {"max_seq_length": 64}))


@pytest.mark.parametrize(
    ("recipe", "rows"),
    [
        (AXOLOTL | {"sequence_len": 4096}, "micro_batch_size"),
        (FACTORY | {"cutoff_len": 4096}, "per_device_train_batch_size"),
    ],
)
def test_a_plan_can_be_pasted_into_the_file(folder, recipe, rows):
    recipe |= {rows: 64}
    folder.write(recipe)
    machine = ["--gpu_memory", "3GiB"]
    answer = folder.memplan("plan", "--json", "job.yml", "--gpu", "A40", *machine, cwd=folder.path)
    plan = json.loads(answer.stdout)["plans"][0]
    assert rows in plan["changes"]
    edited = folder.estimate(recipe | plan["changes"], *machine)
    assert peak(edited) == peak(plan["result"])
    assert "not a known" not in messages(edited)


def test_one_common_key_identifies_no_tool(folder):
    script = "python train.py --model_name_or_path model --cutoff_len 64"
    results = [
        folder.estimate({}, "--", *script.split()),
        folder.estimate({"model_name_or_path": "model", "lora_target": "q_proj"}),
        folder.estimate({"base_model": "model", "micro_batch_size": 1}, "--model", "model"),
    ]
    for result in results:
        assert "tool" not in assumed(result)
        assert result["parameters"]["trainable"] == result["parameters"]["total"]
    assert results[0]["verdict"] == "tight"


def test_axolotls_adapters_get_the_keys_that_have_no_default(folder):
    folder.write(AXOLOTL)
    words = ["plan", "--json", "job.yml", "--gpu", "A40", "--gpu_memory", "1.25GiB", "--keep", "gpu,num_processes"]
    plans = json.loads(folder.memplan.output(*words, cwd=folder.path))["plans"]
    changes = next(each["changes"] for each in plans if "adapter" in each["changes"])
    assert {"lora_r", "lora_alpha"} <= set(changes)


@pytest.mark.parametrize(
    "recipe",
    [AXOLOTL | LORA, AXOLOTL, FACTORY, FACTORY | {"finetuning_type": "full"}, FACTORY | {"pure_bf16": True}],
)
def test_the_fix_for_a_card_without_bf16_is_in_the_tools_keys(folder, recipe):
    recipe = recipe | {"bf16": True}
    (fix,) = (each["fix"] for each in folder.estimate(recipe, "--gpu", "T4")["findings"] if each["fix"])
    assert set(fix) <= {"bf16", "fp16", "pure_bf16"}
    fixed = folder.estimate(recipe | fix, "--gpu", "T4")
    assert (fixed["verdict"], messages(fixed)) == ("fits", "")


@pytest.mark.parametrize(
    "recipe",
    [
        AXOLOTL,
        AXOLOTL | LORA | {"lora_modules_to_save": ["lm_head"]},
        FACTORY | {"finetuning_type": "full", "pure_bf16": True},
    ],
)
def test_the_fix_for_narrow_gradients_under_fp16_is_in_the_tools_keys(folder, recipe):
    recipe = recipe | {"bf16": False, "fp16": True}
    (fix,) = (each["fix"] for each in folder.estimate(recipe, "--gpu", "T4")["findings"] if each["fix"])
    assert set(fix) <= {"bf16", "fp16", "pure_bf16"}
    assert folder.estimate(recipe | fix, "--gpu", "T4")["verdict"] == "fits"


def plans_for(folder, recipe, *words):
    folder.write(recipe)
    return json.loads(folder.memplan.output("plan", "--json", "job.yml", "--gpu", "A40", *words, cwd=folder.path))[
        "plans"
    ]


@pytest.mark.parametrize("recipe", [AXOLOTL, FACTORY | {"finetuning_type": "full"}])
def test_each_key_that_a_plan_prints_can_be_kept(folder, recipe):
    machine = ["--gpu_memory", "1.25GiB", "--keep", "gpu,num_processes"]
    printed = {key for plan in plans_for(folder, recipe, *machine) for key in plan["changes"]}
    assert printed & {"adapter", "finetuning_type"}
    for key in printed:
        assert all(key not in plan["changes"] for plan in plans_for(folder, recipe, *machine, "--keep", key)), key


@pytest.mark.parametrize(
    ("recipe", "key"),
    [(AXOLOTL, "sequence_len"), (AXOLOTL, "micro_batch_size"), (FACTORY, "cutoff_len"), (FACTORY, "lora_rank")],
)
def test_a_tools_key_can_be_maximized(folder, recipe, key):
    (best,) = plans_for(folder, recipe, "--gpu_memory", "3GiB", "--maximize", key)
    assert list(best["changes"]) == [key]


LIGER_PLUGIN = {"plugins": ["axolotl.integrations.liger.LigerPlugin"]} | dict.fromkeys(
    ["liger_rope", "liger_rms_norm", "liger_glu_activation", "liger_fused_linear_cross_entropy"], True
)
LOGITS = 2 * 512 * VOCABULARY * 4


def phase(result, name, key="peak_allocated"):
    return next(row[key] for row in result["phases"] if row["phase"] == name)


def test_axolotls_liger_plugin_fuses_neither_dpos_loss_nor_evaluations(folder):
    job = AXOLOTL | LORA | LIGER_PLUGIN | {"gradient_checkpointing": True}
    trained = folder.estimate(job | {"val_set_size": 0.1, "evals_per_epoch": 1})
    assert phase(trained, "evaluate") - phase(trained, "optimizer") > LOGITS
    assert folder.estimate(job | {"rl": "dpo"})["gpu"]["at_peak"]["logits"] > 2 * LOGITS


def test_llamafactorys_liger_switch_knows_only_its_own_families(folder):
    job = FACTORY | {"enable_liger_kernel": True}
    assert peak(folder.estimate(job)) < peak(folder.estimate(FACTORY))
    (folder.path / "model/config.json").write_text(json.dumps(MODEL | {"model_type": "smollm3"}))
    passed_over = folder.estimate(job)
    assert peak(passed_over) == peak(folder.estimate(FACTORY))
    assert "no Liger patch" in messages(passed_over)


def test_llamafactorys_blank_image_keeps_a_job_from_fitting(folder):
    result = folder.estimate(FACTORY | {"model_name_or_path": "google/gemma-3-4b-it"})
    assert (result["verdict"], result["unknown_values"]) == ("tight", ["the blank image's tokens"])


@pytest.mark.parametrize("version", [1, 2])
def test_axolotl_ends_by_saving_the_model(folder, version):
    def saving(final):
        config = {"state_dict_type": "SHARDED_STATE_DICT", "final_state_dict_type": final}
        job = AXOLOTL | {"save_strategy": "no", "fsdp_version": version, "fsdp_config": config}
        result = folder.estimate(job, "--visible_gpus", "4")
        return phase(result, "save", "host_peak"), 2 * result["parameters"]["total"]

    (whole, model), (sharded, _) = saving("FULL_STATE_DICT"), saving("SHARDED_STATE_DICT")
    assert whole - sharded >= 0.9 * model


@pytest.mark.parametrize(("recipe", "key"), [(AXOLOTL, "reinit_weights"), (FACTORY, "train_from_scratch")])
def test_new_weights_are_made_on_the_host(folder, recipe, key):
    (folder.path / "model/config.json").write_text(json.dumps(MODEL | {"dtype": "bfloat16"}))
    loaded, built = (folder.estimate(recipe | {key: flag}) for flag in (False, True))
    assert phase(built, "load", "host_peak") - phase(loaded, "load", "host_peak") >= built["parameters"]["total"]


def test_llamafactory_needs_a_launcher_for_deepspeed_on_one_card(folder):
    job = FACTORY | {"deepspeed": {"zero_optimization": {"stage": 2}}}
    assert folder.estimate(job)["unknown_values"] == ["FORCE_TORCHRUN"]
    assert folder.estimate(job, "--", "FORCE_TORCHRUN=1", "lmf", "train", "job.yml")["verdict"] == "fits"


def test_axolotl_keeps_fsdp2s_shards_in_16_bits(folder):
    result = folder.estimate(AXOLOTL | {"fsdp_config": {"reshard_after_forward": True}}, "--visible_gpus", "4")
    assert weights(result) == pytest.approx(2 * result["parameters"]["total"] / 4, rel=0.05)


@pytest.mark.parametrize(
    ("recipe", "key"),
    [
        (AXOLOTL | {"rl": "kto"}, "rl"),
        (AXOLOTL | {"reinit_weights": True, "model_type": "LlamaForCausalLM"}, "reinit_weights"),
        (AXOLOTL | {"base_model_config": "another"}, "base_model_config"),
        (AXOLOTL | {"sample_packing": True, "streaming": True}, "sample_packing"),
        (AXOLOTL | {"fsdp": ["full_shard"], "experimental_skip_move_to_device": False}, "experimental_skip"),
        (FACTORY | {"add_special_tokens": "<think>"}, "add_special_tokens"),
        (FACTORY | {"train_from_scratch": True, "quantization_bit": 4}, "train_from_scratch"),
        ({"model": "model", "cutoff_len": 512, "dist_config": {"name": "fsdpturbo"}}, "v1 trainer"),
        (FACTORY | {"neat_packing": True, "flash_attn": "fa2"}, "per_device_train_batch_size"),
        (FACTORY | {"flash_attn": "fa3"}, "flash_attn"),
        (FACTORY | {"pure_bf16": True, "deepspeed": {"zero_optimization": {"stage": 3}}}, "pure_bf16"),
        (FACTORY | {"deepspeed": {"zero_optimization": {"memory_efficient_linear": False}}}, "memory_efficient_linear"),
    ],
)
def test_what_a_tool_would_do_otherwise_is_named(folder, recipe, key):
    assert key in folder.refusal(recipe)


def test_llamafactory_puts_no_adapters_on_a_tower(memplan):
    result = memplan.estimate("tests/data/faults/tower-adapters.yaml", "--gpu", "A100-80GB", "--visible_gpus", 2)
    assert not [finding for finding in result["findings"] if finding["severity"] == "error"]
    hidden, queries, keys, inner = 2560, 8 * 256, 4 * 256, 10240
    assert result["parameters"]["trainable"] == 34 * 8 * (7 * hidden + 2 * queries + 2 * keys + 3 * inner)


@pytest.mark.parametrize(
    ("tool", "recipe"),
    [("llamafactory", FACTORY), ("llamafactory", FACTORY | {"quantization_bit": 4}), ("axolotl", AXOLOTL | LORA)],
)
def test_a_request_that_names_a_tool_is_read_as_its_file(folder, tool, recipe):
    from_file = folder.estimate(recipe)
    line = json.dumps(recipe | {"tool": tool, "gpu": "A40"})
    from_request = json.loads(folder.memplan.output("batch", input=line, cwd=folder.path))
    for key in ("verdict", "parameters", "gpu", "host"):
        assert from_request[key] == from_file[key]


def test_a_named_tools_defaults_yield_to_flags_on_either_side(folder):
    def sizes(*words):
        return folder.memplan.estimate("--model", "model", *words, cwd=folder.path)["gpu"]

    tool, flags = ["--tool", "llamafactory"], ["--max_length", 300, "--lora_r", 2, "--gradient_checkpointing", "false"]
    assert sizes(*flags, *tool) == sizes(*tool, *flags) != sizes(*tool)


def test_a_tools_own_key_holds_against_memplans_in_any_order(memplan):
    job = {"tool": "llamafactory", "model": MODEL}
    own, other = {"cutoff_len": 512}, {"max_length": 128}
    alone, *both = memplan.batch([job | own, job | own | other, job | other | own])
    for result in both:
        assert peak(result) == peak(alone)
        assert "conflicting-keys" in [finding["id"] for finding in result["findings"]]
