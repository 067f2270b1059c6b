"""What a script does to its model, and what else it puts on the card."""

import memplan
import pytest
from samples import given
from script_samples import ADAPT, ARGUMENTS, LOAD, TRAIN, script_writer, unresolved

script = pytest.fixture(script_writer)

TOKENIZER = "tok = transformers.AutoTokenizer.from_pretrained(NAME)\n"
RESIZE = "\nmodel.resize_token_embeddings(len(tok))"


@pytest.fixture
def estimate(script):
    def run(code, **flags):
        return memplan.estimate(script(LOAD + TOKENIZER + ARGUMENTS + code), gpu="H200", **flags)

    return run


@pytest.mark.parametrize(
    ("code", "size"),
    [
        ("model.resize_token_embeddings(200001, 64)", 200064),
        ("tok.add_special_tokens({'pad_token': ask(), 'additional_special_tokens': ['a', 'b']})" + RESIZE, "grow"),
        ("if tok.pad_token is None:\n  tok.add_tokens('a')\n  model.resize_token_embeddings(len(tok), 8)", "grow"),
        ("model, tok = trl.setup_chat_format(model, tok)", "grow"),
        ("model, tok, added = trl.clone_chat_template(model, tok, 'other')", "grow"),
        ("tok.add_tokens(words())" + RESIZE, None),
        (f"tok.add_tokens({list(map(str, range(500)))})" + RESIZE, None),
        ("tok.add_special_tokens({'additional_special_tokens': words()})" + RESIZE, None),
        ("add_words(tok)" + RESIZE, None),
        ("tok = transformers.AutoTokenizer.from_pretrained('other')" + RESIZE, None),
        ("model.resize_token_embeddings(len(tok) + 9000)", None),
        ("model.resize_token_embeddings(len(tok), pad_to_multiple_of=65536)", None),
        ("if ask(): model.resize_token_embeddings(100)", None),
    ],
    ids=range(13),
)
def test_resizing(estimate, code, size):
    result = estimate(code + TRAIN)
    assert given(result).get("resize_token_embeddings") == size
    assert [message.split()[-1] for message in unresolved(result)] == ([] if size else ["--resize_token_embeddings"])
    assert estimate(code + TRAIN, resize_token_embeddings=160000).verdict == "fits"


def test_mean_resizing(estimate):
    result = estimate("model.resize_token_embeddings(len(tok), mean_resizing=False)" + TRAIN)
    assert (given(result)["mean_resizing"], result.verdict) == (False, "fits")


def test_marking_a_model_as_parallel_changes_nothing(estimate):
    result = estimate("model.is_parallelizable = model.model_parallel = True" + TRAIN)
    assert (result.verdict, result.gpu) == ("fits", estimate(TRAIN).gpu)


PARAMETERS = "for name, p in model.named_parameters():\n  "
MODULES = "for name, module in model.named_modules():\n  "


@pytest.mark.parametrize(
    ("code", "setting"),
    [
        (MODULES + "if 'norm' in name: module = module.to(torch.float32)", "upcast_layernorm"),
        (PARAMETERS + "if p.ndim == 1 and ask(): p.data = p.data.float()", "upcast_layernorm"),
        (ADAPT + PARAMETERS + "if p.requires_grad: p.data = p.to(dtype=torch.float32)", "upcast_trainable"),
        (PARAMETERS + "if p.requires_grad: p.data = p.data.float()", "upcast_trainable"),
        (PARAMETERS + "print(p.float().norm(), model.lm_head.weight.float(), model.lm_head.to('cuda'))", None),
    ],
)
def test_casts_that_a_setting_describes(estimate, code, setting):
    result = estimate(code + TRAIN)
    assert result.verdict == "fits" and [key for key in given(result) if "upcast" in key] == [setting] * bool(setting)


@pytest.mark.parametrize(
    "code",
    [
        PARAMETERS + "p.data = p.data.to(torch.float32)",
        PARAMETERS + "p.data = p.data.to(pick_dtype()).contiguous()",
        PARAMETERS + "if p.requires_grad: p.data = p.data.float()\n" + ADAPT,
        MODULES + "if 'norm' in name or 'head' in name: module.float()",
        MODULES + "if 'norm' in name: pass\n  else: module.float()",
        MODULES + "if 'norm' in name: module.half()",
        "for layer in model.model.layers[:4]: layer.mlp.float()",
        "model.lm_head.to(torch.float32)",
    ],
)
def test_other_casts_are_not_counted(estimate, code):
    result = estimate(code + TRAIN, upcast_layernorm=True, upcast_trainable=True)
    assert result.verdict == "tight" and "this cast" in unresolved(result)[0]


CALLBACK = "class Sample(transformers.TrainerCallback):\n  def on_step_end(self, model): "


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("judge = transformers.pipeline('text-generation', model='other')", "further model"),
        ("from vllm import LLM\nLLM(NAME)", "further model"),
        ("SentenceTransformer('other')", "further model"),
        ("torch.backends.cuda.enable_flash_sdp(False)", "SDPA"),
        ("with torch.nn.attention.sdpa_kernel(MATH): SFTTrainer(model, args=args).train()", "SDPA"),
        ("SFTTrainer(model, args=args, compute_loss_func=lambda outputs, labels: 0).train()", "loss function"),
        (CALLBACK + "model.generate()", "generating"),
        (CALLBACK + "sample(model)\ndef sample(model): model.generate()", "generating"),
    ],
)
def test_what_else_takes_memory_in_training_is_not_counted(estimate, code, words):
    result = estimate(code + TRAIN)
    assert result.verdict == "tight" and words in unresolved(result)[0]


@pytest.mark.parametrize(
    "code",
    [
        TRAIN + "transformers.pipeline('text-generation', model='out')\nLLM('out')",
        "transformers.pipeline('text-generation', model)" + TRAIN,
        "torch.backends.cuda.enable_flash_sdp(True)" + TRAIN,
        CALLBACK + "print(model)" + TRAIN + "model.generate()",
        "SFTTrainer(model, args=args).train(resume_from_checkpoint=args.resume_from_checkpoint)",
    ],
)
def test_what_takes_none_still_fits(estimate, code):
    assert estimate(code).verdict == "fits"


@pytest.mark.parametrize("checkpoint", ["True", "get_last_checkpoint('out')"])
def test_a_run_that_may_resume_is_sized_as_one_that_does(estimate, checkpoint):
    code = f"SFTTrainer(model, args=args).train(resume_from_checkpoint={checkpoint})"
    resumed, fresh = estimate(code), estimate(code, resume_from_checkpoint=False)
    assert (resumed.verdict, fresh.verdict) == ("fits", "fits")
    assert resumed.phases[1].peak_allocated > 2 * fresh.phases[1].peak_allocated


def test_a_checkpoint_that_is_widened_at_load_gets_an_answer(script):
    load = (
        "AutoModelForCausalLM.from_pretrained('openai/gpt-oss-20b', quantization_config=transformers.Mxfp4Config({}))"
    )
    job = {"gpu": "H200", "max_length": 64, "use_peft": True}
    result = memplan.estimate(script(f"SFTTrainer({load.format('dequantize=True')})"), job)
    assert (result.request["dequantize"], result.unknown_values) == (True, [])
    assert result.gpu.peak_allocated > 2 * result.parameters.total
    with pytest.raises(memplan.UnsupportedError):
        memplan.estimate(script(f"SFTTrainer({load.format('')})"), job)


def test_model_init_is_called(script):
    path = script("Trainer(model_init=lambda: AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32))")
    result = memplan.estimate(path, gpu="H200", max_length=64)
    assert (given(result)["dtype"], result.verdict) == ("float32", "fits")


@pytest.mark.parametrize(
    ("reference", "verdict"),
    [
        ("None", "fits"),
        ("load(NAME, torch_dtype='bfloat16', token=ask())", "fits"),
        ("copy.deepcopy(model)", "fits"),
        ("trl.create_reference_model(model)", "fits"),
        ("load('Qwen/Qwen2.5-14B', dtype=torch.bfloat16)", "tight"),
        ("load(NAME, dtype=torch.float32)", "tight"),
        ("load(NAME)", "tight"),
        ("load(NAME, dtype=torch.bfloat16, quantization_config=BitsAndBytesConfig(load_in_8bit=True))", "tight"),
        ("load(NAME, dtype=torch.bfloat16).float()", "tight"),
        ("'Qwen/Qwen2.5-14B'", "tight"),
        ("ask()", "tight"),
    ],
)
def test_a_reference_is_counted_only_if_it_is_like_the_policy(script, reference, verdict):
    path = script(f"""
        import copy
        load = AutoModelForCausalLM.from_pretrained
        model = load(NAME, dtype=torch.bfloat16)
        DPOTrainer(model, {reference}, args=DPOConfig(max_length=64)).train()
    """)
    result = memplan.estimate(path, gpu="H200")
    assert result.verdict == verdict and all("`ref_model`" in message for message in unresolved(result))


@pytest.mark.parametrize(
    ("before", "crashes"),
    [("", True), ("model.enable_input_require_grads()\n", False), ("model.gradient_checkpointing_enable()\n", False)],
)
def test_checkpointed_adapters_need_a_hook_on_transformers_4(script, before, crashes):
    train = "Trainer(model, args=TrainingArguments(gradient_checkpointing=True)).train()"
    result = memplan.estimate(
        script(LOAD + before + ADAPT + train), gpu="H200", max_length=64, versions={"transformers": "4.57.6"}
    )
    assert (result.verdict == "will_crash") == crashes
