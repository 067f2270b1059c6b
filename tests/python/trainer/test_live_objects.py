import copy

import memplan
import peft
import pytest
import torch
import transformers
import trl
from samples import MODEL, SMALL, given, messages


def test_objects_give_what_their_settings_give(tmp_path):
    arguments = trl.SFTConfig(
        tmp_path, use_cpu=True, bf16=True, max_length=64, model_init_kwargs={"dtype": torch.bfloat16}
    )
    before = copy.deepcopy(arguments.model_init_kwargs)
    live = memplan.estimate(
        arguments,
        peft.LoraConfig(r=4, target_modules=["q_proj", "up_proj"], task_type=peft.TaskType.CAUSAL_LM),
        transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16),
        transformers.AutoConfig.for_model(**MODEL),
    )
    written = memplan.estimate(
        model=MODEL,
        trainer="sft",
        dtype=torch.bfloat16,
        max_length=64,
        peft_config={"r": 4, "target_modules": ["q_proj", "up_proj"]},
        quantization_config={"load_in_4bit": True, "bnb_4bit_compute_dtype": "bfloat16"},
    )
    assert (live.gpu, live.parameters) == (written.gpu, written.parameters)
    assert [finding.id for finding in live.findings] == ["estimated-for-gpu"]
    assert arguments.model_init_kwargs == before


@pytest.mark.parametrize(
    "make",
    [
        lambda: transformers.TrainingArguments("out"),
        lambda: transformers.TrainingArguments("out", fsdp=True, fsdp_config={"cpu_offload": True}),
        lambda: trl.SFTConfig("out", bf16=False),
        lambda: trl.ModelConfig(use_peft=True),
        lambda: peft.LoraConfig(),
    ],
)
def test_every_field_of_the_libraries_is_known(make, monkeypatch):
    monkeypatch.setenv("FSDP_CPU_RAM_EFFICIENT_LOADING", "false")  # TrainingArguments sets it
    assert not messages(memplan.estimate(make(), **SMALL), "unknown-key")


def test_the_class_names_the_trainer():
    assert memplan.estimate(SMALL, trl.SFTConfig("out", bf16=False)).request["trainer"] == "sft"
    assert "trainer" not in given(memplan.estimate(SMALL, transformers.TrainingArguments("out")))


def test_the_config_of_a_trainer_that_generates_sizes_the_generation():
    config = trl.GRPOConfig("out", bf16=False, max_completion_length=48, gradient_accumulation_steps=2)
    result = memplan.estimate({"model": MODEL, "gpu": "A40"}, config, max_prompt_length=16)
    assert result.request["trainer"] == "grpo"
    assert (result.generation.rows, result.generation.completion_length) == (16, 48)
    assert not messages(result, "unknown-key")


@pytest.mark.parametrize("config", [trl.SFTConfig, trl.DPOConfig])
def test_no_limit_on_the_length_is_not_the_default_limit(config):
    job = [config("out", bf16=False, max_length=None), {"model": MODEL, "gpu": "A40"}]
    assert memplan.estimate(*job).verdict == "tight"
    assert memplan.estimate(*job, max_length=64).verdict == "fits"


@pytest.mark.parametrize(
    "fields",
    [
        {"target_modules": r".*\.0\..*(q|up)_proj"},
        {"target_modules": "all-linear", "exclude_modules": ["up_proj"], "rank_pattern": {"q_proj": 2}},
        {"target_modules": ["v_proj"], "layers_to_transform": [1], "trainable_token_indices": [3, 4]},
    ],
)
def test_a_lora_config_trains_what_peft_has_it_train(fields):
    result = memplan.estimate(peft.LoraConfig(**fields), model=MODEL, max_length=8)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**MODEL))
    trained, _ = peft.get_peft_model(model, peft.LoraConfig(**fields)).get_nb_trainable_parameters()
    assert result.parameters.trainable == trained
