"""Values that scripts commonly compute, and that are known without running them."""

import memplan
import pytest
from samples import given
from script_samples import ARGUMENTS, LOAD, TRAIN, launched, script_writer, unresolved

script = pytest.fixture(script_writer)
BY_CARD = """
dtype = torch.bfloat16 if {} else torch.float16
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype)
args = SFTConfig(max_length=64, bf16=dtype == torch.bfloat16, fp16=dtype == torch.float16)
SFTTrainer(model, args=args, peft_config=LoraConfig()).train()
"""
PARSE = "args, options = TrlParser((SFTConfig, ModelConfig)).parse_args_and_config()\n"


@pytest.mark.parametrize(
    ("test", "on_new", "on_old"),
    [
        ("torch.cuda.get_device_capability()[0] >= 8", "bfloat16", "float16"),
        ("torch.cuda.get_device_capability(0) >= (8, 0)", "bfloat16", "float16"),
        ("not torch.cuda.get_device_properties(0).major < 8", "bfloat16", "float16"),
        ("torch.cuda.is_bf16_supported(including_emulation=False)", "bfloat16", "float16"),
        ("torch.cuda.is_available() and torch.cuda.is_bf16_supported()", "bfloat16", None),
        ("torch.cuda.get_device_capability()[0] >= 9", None, "float16"),
        ("torch.cuda.get_device_capability()[0] == 8", None, None),
        ("not torch.xpu.is_available() and torch.half.is_floating_point", "bfloat16", "bfloat16"),
    ],
)
def test_a_script_that_asks_about_its_card(script, test, on_new, on_old):
    for card, dtype in (("A100-40GB", on_new), ("T4", on_old)):
        result = memplan.estimate(script(BY_CARD.format(test)), gpu=card)
        assert (given(result).get("dtype"), "dtype" in result.unknown_values) == (dtype, dtype is None)


def test_flags_and_other_cards_hold_for_such_a_script(script):
    path = script(BY_CARD.format("torch.cuda.get_device_capability()[0] >= 8"))
    old = memplan.estimate(path, gpu="T4", max_length=32)
    assert (given(old)["max_length"], given(old)["fp16"], old.request["dtype"]) == (32, True, "float16")
    assert memplan.estimate(old.request).gpu == old.gpu


def test_a_refusal_for_old_cards_holds_only_on_them(script):
    path = script(LOAD + "if torch.cuda.get_device_capability()[0] < 8: model.compile()\n" + ARGUMENTS + TRAIN)
    assert memplan.estimate(path, gpu="H200").verdict == "fits"
    with pytest.raises(memplan.UnsupportedError, match="compile"):
        memplan.estimate(path, gpu="T4")


@pytest.mark.parametrize(
    ("code", "grows"),
    [
        ("tokenizer.add_tokens([f'<x{i}>' for i in range(100)])", True),
        ("tokenizer.add_tokens([f'<x{i}>' for i in range(200)])", False),
        ("tokenizer.add_tokens([word for word in words])", False),
        ("class T(str, enum.Enum):\n  a = '<a>'\n  b = '<b>'\ntokenizer.add_tokens([each.value for each in T])", True),
        ("if getattr(tokenizer, 'pad_token') is None: tokenizer.add_special_tokens({'pad_token': '<p>'})", True),
        ("tokenizer.add_tokens([transformers.AddedToken('<a>'), '<b>'])", True),
        ("tokenizer.add_tokens([word for word in ['<a>', '<b>'] if word not in tokenizer.get_vocab()])", True),
        ("tokenizer.add_tokens(list({'<a>'} - set(tokenizer.vocab)) + tokenizer.additional_special_tokens)", True),
        ("tokenizer.add_tokens(list(set(words) - {'<a>'}))", False),
        ("mine.extend(tokenizer)", False),
    ],
)
def test_added_tokens_are_counted(script, code, grows):
    before = "import enum\ntokenizer = transformers.AutoTokenizer.from_pretrained(NAME)\n" + LOAD + ARGUMENTS
    result = memplan.estimate(script(f"{before}{code}\nmodel.resize_token_embeddings(len(tokenizer)){TRAIN}"))
    assert result.unknown_values == ([] if grows else ["resize_token_embeddings"])


@pytest.mark.parametrize(
    ("arguments", "argument", "resumes"),
    [
        ("args = SFTConfig(resume_from_checkpoint=find())\n", "", False),
        ("args = SFTConfig(resume_from_checkpoint=find())\n", "args.resume_from_checkpoint", True),
        ("args = SFTConfig(resume_from_checkpoint='out')\n", "False", False),
        (PARSE, "'out' if args.resume_from_checkpoint is not None else None", False),
    ],
)
def test_resuming_is_as_train_is_told(script, arguments, argument, resumes):
    result = memplan.estimate(script(f"{arguments}SFTTrainer(NAME, args=args).train({argument})"), max_length=64)
    read = {row.key: row.value for row in (*result.assumed, *result.given)}
    assert (unresolved(result), bool(read.get("resume_from_checkpoint"))) == ([], resumes)


def test_a_tokenizer_is_the_models_own_if_its_name_is_written_alike(script):
    code = "tokenizer = transformers.AutoTokenizer.from_pretrained({})\n"
    code += "model = AutoModelForCausalLM.from_pretrained(a.base)\n"
    code += "model.resize_token_embeddings(len(tokenizer))\nmodel.config.vocab_size = len(tokenizer)\n"
    for name, is_known in (("a.base", True), ("a.other", False)):
        path = script("a = load()\n" + code.format(name) + ARGUMENTS + TRAIN)
        assert (not unresolved(memplan.estimate(path, model="Qwen/Qwen2.5-0.5B"))) == is_known


FIND_LINEAR = """
def linear_names(model):
    names = set()
    for name, module in model.named_modules():
        if isinstance(module, {}):
            names.add(name.split(".")[-1])
    names.discard("{}")
    return list(names)
targets = linear_names(model)
{}
model = get_peft_model(model, LoraConfig(target_modules=targets))
"""


@pytest.mark.parametrize(
    ("kinds", "dropped", "later", "is_known"),
    [
        ("torch.nn.Linear", "lm_head", "", True),
        ("torch.nn.Linear", "lm_head", "targets.append('lm_head')", False),
        ("torch.nn.Linear", "gate", "", False),
        ("(torch.nn.Linear, torch.nn.Embedding)", "lm_head", "", False),
    ],
)
def test_a_search_for_the_linear_layers(script, kinds, dropped, later, is_known):
    result = memplan.estimate(script(LOAD + ARGUMENTS + FIND_LINEAR.format(kinds, dropped, later) + TRAIN))
    assert (not unresolved(result)) == is_known
    assert not is_known or given(result)["lora_target_modules"] == ["all-linear"]


def test_the_idioms_of_trls_examples(script):
    path = script(
        PARSE + "dtype = options.dtype if options.dtype in ['auto', None] else getattr(torch, options.dtype)\n"
        "cache = False if args.gradient_checkpointing else True\n"
        "SFTTrainer(AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype, use_cache=cache), args=args)"
    )
    result = launched(path, "")
    assert not unresolved(result) and next(row.value for row in result.assumed if row.key == "dtype") == "float32"
    assert given(launched(path, "", {"dtype": "bfloat16"}))["dtype"] == "bfloat16"


def test_a_file_beside_the_script_is_found_by_its_path(script, tmp_path):
    (tmp_path / "zero.json").write_text('{"zero_optimization": {"stage": 1}}')
    for name in ("str(Path(__file__).resolve().parent / 'zero.json')", "os.path.dirname(__file__) + '/zero.json'"):
        path = script(f"from pathlib import Path\nSFTTrainer(NAME, args=SFTConfig(deepspeed={name}))")
        assert given(memplan.estimate(path))["deepspeed.zero_optimization.stage"] == 1


def test_a_subclass_of_the_arguments_does_not_describe_a_loaded_adapter(script):
    path = script(
        "@dataclass\nclass Options(SFTConfig):\n  lora_r: int = 16\n  init_lora_weights: str = 'pissa'\n"
        "(args,) = HfArgumentParser(Options).parse_args_into_dataclasses()\n"
        f"{LOAD}model = peft.PeftModel.from_pretrained(model, 'mine', is_trainable=True){TRAIN}"
    )
    result = launched(path, "")
    assert "init_lora_weights" not in given(result) and "lora_r" in result.unknown_values
