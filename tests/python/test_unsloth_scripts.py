"""Scripts that load their model with Unsloth."""

import memplan
import pytest
from samples import given
from script_samples import script_writer, unresolved

script = pytest.fixture(script_writer)
IMPORT = "from unsloth import FastLanguageModel, FastModel, is_bfloat16_supported, train_on_responses_only\n"


def job(loading="", adapting="", arguments="", trainer="", loader="FastLanguageModel"):
    return f"""{IMPORT}
model, tokenizer = {loader}.from_pretrained(NAME, use_exact_model_name=True, {loading})
model = {loader}.get_peft_model(model, {adapting})
args = SFTConfig(per_device_train_batch_size=1, {arguments})
trainer = train_on_responses_only(SFTTrainer(model=model, tokenizer=tokenizer, args=args, {trainer}))
trainer.train()
{loader}.for_inference(model)
"""


def test_the_defaults_equal_their_settings(script):
    asks_card = "fp16=not is_bfloat16_supported(), bf16=is_bfloat16_supported()"
    result = memplan.estimate(script(job(arguments=asks_card)), gpu="H100")
    by_hand = memplan.estimate(
        model="Qwen/Qwen2.5-0.5B",
        gpu="H100",
        trainer="sft",
        use_unsloth=True,
        use_exact_model_name=True,
        load_in_4bit=True,
        use_peft=True,
        per_device_train_batch_size=1,
    )
    assert (result.gpu, result.verdict, result.findings) == (by_hand.gpu, "fits", by_hand.findings)
    assert given(result)["max_length"] == 2048


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"loading": "max_seq_length=600", "arguments": "max_length=900"}, {"max_length": 600}),
        ({"loading": "max_seq_length=600", "trainer": "max_seq_length=300"}, {"max_length": 300}),
        ({"arguments": "max_length=1024"}, {"max_length": 2048}),  # it cannot tell TRL's default from none
        ({"adapting": "use_gradient_checkpointing=True"}, {"gradient_checkpointing": True, "use_unsloth_gc": False}),
        ({"arguments": "gradient_checkpointing=False"}, {"gradient_checkpointing": True, "use_unsloth_gc": True}),
        (
            {"adapting": "use_gradient_checkpointing=False", "arguments": "gradient_checkpointing=True"},
            {"gradient_checkpointing": True, "use_unsloth_gc": False},
        ),
        ({"loading": "load_in_16bit=True", "adapting": "64"}, {"load_in_4bit": False, "lora_r": 64}),
        ({"loading": "full_finetuning=True"}, {"load_in_4bit": False, "lora_r": None}),
        (
            {"trainer": "packing=True, data_collator=transformers.DataCollatorForSeq2Seq(tokenizer)"},
            {"packing": False, "padding_free": False},
        ),
        (
            {"loader": "FastModel", "adapting": "finetune_attention_modules=False"},
            {"unsloth_loader": "FastModel", "lora_target_modules": ["gate_proj", "up_proj", "down_proj"]},
        ),
    ],
)
def test_what_unsloth_makes_of_its_arguments(script, parts, expected):
    result = memplan.estimate(script(job(**parts)), gpu="H100")
    assert {key: given(result).get(key) for key in expected} == expected
    assert not unresolved(result)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (job(loading="fast_inference=True"), "fast_inference"),
        (job(adapting="qat_scheme='int4'"), "qat_scheme"),
        (job(loader="FastDiffusionModel"), "FastDiffusionModel"),
        (IMPORT + "m, t = FastModel.from_pretrained(NAME)\nSFTTrainer(m, peft_config=LoraConfig())", "PEFT or TRL"),
    ],
)
def test_what_is_refused(script, code, words):
    with pytest.raises(memplan.UnsupportedError, match=words):
        memplan.estimate(script(code))


def test_the_import_alone_changes_the_trainer(script):
    result = memplan.estimate(script("import unsloth\nSFTTrainer(NAME).train()"), gpu="H100")
    assert result.verdict == "tight"
    assert "importing Unsloth" in unresolved(result)[0]


def test_a_plans_edits_in_its_own_keywords_give_what_is_promised(script):
    values = {
        "max_seq_length": "8192",
        "load_in_4bit": "False",
        "use_gradient_checkpointing": "False",
        "per_device_train_batch_size": "4",
        "gradient_accumulation_steps": "4",
    }
    code = (
        job(
            "max_seq_length={max_seq_length}, load_in_4bit={load_in_4bit}",
            "use_gradient_checkpointing={use_gradient_checkpointing}",
            "gradient_accumulation_steps={gradient_accumulation_steps}",
        )
        .replace("size=1", "size={per_device_train_batch_size}")
        .replace("NAME", "'Qwen/Qwen2.5-7B'")
    )
    plans = memplan.plan(script(code.format(**values)), gpu="L4")
    assert 'use_gradient_checkpointing="unsloth"' in str(plans)
    for plan in plans:
        edits = dict(edit.text.split("=") for edit in plan.edits)
        assert edits.keys() <= values.keys() and len(edits) == len(plan.edits)
        assert memplan.estimate(script(code.format(**values | edits)), gpu="L4").gpu == plan.result.gpu
