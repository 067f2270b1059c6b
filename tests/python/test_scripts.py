"""The reader of Python scripts and notebooks."""

import json

import memplan
import pytest
from samples import ROOT, given, messages
from script_samples import ADAPT, ARGUMENTS, FIRST_LINE, IMPORTS, LOAD, TRAIN, launched, script_writer, unresolved

script = pytest.fixture(script_writer)


def test_the_example_equals_its_settings():
    result = memplan.estimate(ROOT / "examples/train_lora.py")
    by_hand = memplan.estimate(
        model="Qwen/Qwen2.5-7B",
        trainer="sft",
        dtype="bfloat16",
        quantization_config={"load_in_4bit": True, "bnb_4bit_compute_dtype": "bfloat16"},
        peft_config={"r": 16, "target_modules": "all-linear"},
        max_length=2048,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=8,
    )
    assert (result.gpu, result.findings) == (by_hand.gpu, by_hand.findings)
    lines = (ROOT / "examples/train_lora.py").read_text().splitlines()
    assert "LoraConfig(r=16" in lines[next(entry.line for entry in result.given if entry.key == "lora_r") - 1]
    other = given(launched(ROOT / "examples/train_lora.py", "--rows 4 --tokens=512"))
    assert (other["gradient_accumulation_steps"], other["max_length"]) == (4, 512)


def test_the_classic_qlora_script(script):
    path = script("""
        import peft as p
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        d = load().map(lambda rows: tokenizer(rows["text"], truncation=True, max_length=2 ** 8))
        bnb = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=getattr(torch, "bfloat16"))
        model = AutoModelForCausalLM.from_pretrained(NAME, quantization_config=bnb, device_map={"": s.process_index})
        model.config.use_cache = False
        model = p.prepare_model_for_kbit_training(model)
        model = get_peft_model(model, LoraConfig(task_type=TaskType.CAUSAL_LM))
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        trainer = transformers.Trainer(model, TrainingArguments("out", gradient_checkpointing=False), train_dataset=d)
        trainer.train()
        model.config.use_cache = True
    """)
    result = memplan.estimate(path)
    assert not result.findings
    assert result.request | {"versions": None, "lora_task_type": None} == {
        "model": "Qwen/Qwen2.5-0.5B",
        "trainer": "transformers",
        "max_length": 256,
        "load_in_4bit": True,
        "bnb_4bit_compute_dtype": "bfloat16",
        "bnb_4bit_quant_storage": "uint8",
        "device_map": "cuda",
        "use_cache": False,
        "prepare_model_for_kbit_training": True,
        "gradient_checkpointing": True,
        "model_in_script": True,
        "peft_in_script": True,
        "use_peft": True,
        "lora_r": 8,
        "lora_dropout": 0,
        "pytorch_cuda_alloc_conf": "expandable_segments:True",
        "versions": None,
        "lora_task_type": None,
    }


def test_nothing_is_executed(script, tmp_path):
    (tmp_path / "beside.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nROWS = 3\n")
    path = script(f"""
        from beside import ROWS
        open({str(tmp_path / "ran")!r}, "w")
        SFTTrainer(NAME, args=SFTConfig(per_device_train_batch_size=ROWS))
    """)
    assert given(memplan.estimate(path))["per_device_train_batch_size"] == 3
    assert not (tmp_path / "ran").exists()


def test_what_is_not_known_is_listed_until_a_flag_gives_it(script):
    path = script("""
        arguments = SFTConfig(learning_rate=tune(),
                              max_seq_length=longest(data))
        SFTTrainer(NAME, args=arguments)
    """)
    (message,) = unresolved(memplan.estimate(path))
    assert message.startswith(f"{path}:{FIRST_LINE + 1}: `max_seq_length=longest(data)`")
    assert message.endswith("--max_length")
    assert not unresolved(memplan.estimate(path, max_length=64))
    with pytest.raises(memplan.InputError, match=rf"train.py:{FIRST_LINE}: .*--model$"):
        memplan.estimate(script("SFTTrainer(AutoModelForCausalLM.from_pretrained(pick()))"))


@pytest.mark.parametrize(
    ("code", "rows"),
    [
        ("n = 2\nn *= 3", 6),
        ("a, n = 1, max(2, 5)", 5),
        ("n = {'a': 7}['a']", 7),
        ("c = dict(a=1); c.update(a=2); c['a'] += 1; n = c.get('a')", 3),
        ("def f(a, b=4): return a * b\nn = f(2)", 8),
        ("n = 2 if 'qwen' in NAME.lower() else 3", 2),
        ("n = 1\nif __name__ != '__main__': n = 2", 1),
        ("if ask(): n = 4\nelse: n = 4", 4),
        ("n = 4\nif ask():\n  n = 5\n  raise SystemExit", 4),
        ("@dataclass\nclass C:\n  a: int = 2\n  b: int = field(default=3)\nn = C(5).a * C.b", 15),
        ("class C:\n  def __init__(self, a): self.a = a\n  def get(self): return self.a\nn = C(9).get()", 9),
        ("t = [1]\nt.extend([2, 3])\nt.append(4)\nn = len(t)", 4),
        ("import functools\ndef f(a, b, c=1): return a * b * c\nn = functools.partial(f, 2, c=3)(4)", 24),
        ("t = [1]\nt.extend(more())\nn = len(t)", None),
        ("n = 1\nif ask(): n = 2", None),
        ("c = {'a': 1}\nif ask(): c['a'] = 2\nn = c['a']", None),
        ("c = {'a': 1}\nc.update(ask())\nn = c['a']", None),
        ("c = {'a': 1}\nc[ask()] = 2\nn = c['a']", None),
        ("n = 1\nfor n in sizes: pass", None),
        ("n = 1\nwhile ask(): n += 1", None),
        ("n = 1\ndef f():\n  global n\n  n = 2\nf()", None),
        ("try:\n  import x\n  n = 1\nexcept ImportError:\n  n = 2", None),
        ("def f():\n  if ask(): return 1\n  return 2\nn = f()", None),
        ("def f(): return f()\nn = f()", None),
        ("n = int(os.environ['ROWS'])", None),
        ("n = int(os.environ.get('ROWS', -1))", None),
        ("os.environ['ROWS'] = '3'\nn = int(os.getenv('ROWS', 4))", 3),
        ("n = 2\nsquares = [n * n for n in sizes]", 2),
        ("n = 9 ** 9 ** 9 ** 9", None),
        ("n = 1 // 0", None),
    ],
)
def test_a_value_is_known_or_said_not_to_be(script, code, rows):
    result = memplan.estimate(script(f"{code}\nSFTTrainer(NAME, args=SFTConfig(per_device_train_batch_size=n))"))
    assert given(result).get("per_device_train_batch_size") == rows
    assert len(unresolved(result)) == (rows is None)


def test_a_saving_that_may_not_apply_is_not_counted(script):
    path = script("""
        extra, lora = {}, None
        if ask():
            extra["quantization_config"] = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True)
            lora = LoraConfig(r=4)
        SFTTrainer(AutoModelForCausalLM.from_pretrained(NAME, **extra), peft_config=lora)
    """)
    doubted = memplan.estimate(path)
    assert doubted.parameters.trainable == doubted.parameters.total
    assert sorted(message.split()[-1] for message in unresolved(doubted)) == ["--load_in_4bit", "--use_peft"]
    told = memplan.estimate(path, use_peft=True, load_in_4bit=True)
    assert (given(told)["lora_r"], given(told)["bnb_4bit_use_double_quant"], unresolved(told)) == (4, True, [])


def test_a_scripts_own_dataclass_reads_the_recipe(script):
    path = script("""
        @dataclass
        class Options:
            base: str = field(default=NAME)
            tokens: int = 512
        def train(options, arguments, model_options):
            SFTTrainer(options.base, args=arguments, max_seq_length=options.tokens,
                       peft_config=get_peft_config(model_options)).train()
        if __name__ == "__main__":
            train(*TrlParser((Options, SFTConfig, ModelConfig)).parse_args_and_config())
    """)
    assert given(launched(path, ""))["max_length"] == 512
    result = launched(path, "", {"tokens": "128", "max_seq_len": 64, "use_peft": True})
    assert (given(result)["max_length"], given(result)["use_peft"], unresolved(result)) == (128, True, [])
    (unknown,) = messages(result, "unknown-key")
    assert "max_seq_len" in unknown


def test_a_subclass_of_the_arguments_brings_its_defaults(script):
    path = script("""
        @dataclass
        class Arguments(transformers.TrainingArguments):
            model_max_length: int = field(default=256)
            optim: str = field(default="sgd")
        class Mine(Trainer):
            def compute_loss(self, model, inputs): ...
        def train():
            (arguments,) = HfArgumentParser(Arguments).parse_args_into_dataclasses()
            Mine(model=AutoModelForCausalLM.from_pretrained(NAME), args=arguments)
    """)
    result = launched(path, "--model_max_length 128")
    assert (given(result)["max_length"], given(result)["optim"]) == (128, "sgd")
    assert "compute_loss" in unresolved(result)[0]


def test_argparse_and_fire(script):
    path = script("""
        parser = argparse.ArgumentParser()
        parser.add_argument("base")
        parser.add_argument("-b", "--batch-size", type=int, default=1)
        parser.add_argument("--full", dest="lora", action="store_false")
        parser.add_argument("--targets", nargs="+", default=["q_proj"])
        o = parser.parse_args()
        SFTTrainer(o.base, args=SFTConfig(per_device_train_batch_size=o.batch_size),
                   peft_config=LoraConfig(target_modules=o.targets) if o.lora else None)
    """)
    read = given(launched(path, "Qwen/Qwen3-0.6B -b 3 --targets k_proj v_proj"))
    assert (read["model"], read["per_device_train_batch_size"]) == ("Qwen/Qwen3-0.6B", 3)
    assert read["lora_target_modules"] == ["k_proj", "v_proj"]
    assert "use_peft" not in given(launched(path, "Qwen/Qwen3-0.6B --full"))
    path = script(
        "import fire\ndef main(cut: int = 64): SFTTrainer(NAME, args=SFTConfig(max_length=cut))\nfire.Fire(main)"
    )
    assert [given(launched(path, words))["max_length"] for words in ("", "--cut 32")] == [64, 32]


def test_who_loads_the_model_decides_its_dtype(script):
    def dtype(code):
        result = memplan.estimate(script(code), versions=None)
        return next(row.value for row in result.assumed if row.key == "dtype")

    assert dtype("SFTTrainer(NAME)") == "float32"
    assert dtype("SFTTrainer(AutoModelForCausalLM.from_pretrained(NAME))") == "bfloat16"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("Trainer(torch.compile(AutoModelForCausalLM.from_pretrained(NAME)))", "torch.compile"),
        ("Trainer(transformers.AutoModelForMaskedLM.from_pretrained(NAME))", "AutoModelForMaskedLM"),
        ("from peft import IA3Config\nSFTTrainer(NAME, peft_config=IA3Config())", "other than LoRA"),
        ("SFTTrainer(NAME, quantization_config=transformers.GPTQConfig(4))", "other than by bitsandbytes"),
        ("from trl import PPOTrainer\nPPOTrainer(model=NAME)", "ppo"),
    ],
)
def test_what_is_not_modelled_is_refused(script, code, words):
    with pytest.raises(memplan.UnsupportedError, match=words):
        memplan.estimate(script(code))


@pytest.mark.parametrize(
    ("code", "id", "words"),
    [
        ("SFTTrainer(NAME, args=SFTConfig(**load()))", "script-unresolved", "training arguments"),
        ("SFTTrainer(NAME, optimizers=(Adam(), None))", "script-unresolved", "--optim"),
        ("SFTTrainer(NAME).train()\nDPOTrainer(NAME).train()", "script-unresolved", "second trainer"),
        ("t = AutoModelForCausalLM.from_pretrained(NAME)\nSFTTrainer(NAME)", "script-unresolved", "further model"),
        ("AutoModelForCausalLM.from_pretrained(NAME)", "script-no-trainer", "no Trainer"),
    ],
)
def test_what_is_left_out_is_said(script, code, id, words):
    assert words in messages(memplan.estimate(script(code)), id)[0]


def test_a_notebook(tmp_path):
    cells = [
        ("markdown", "SFTTrainer(1)"),
        ("code", "%%bash\nnvidia-smi -L"),
        ("code", "!pip install trl \\\n  peft\n%env PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True\n" + IMPORTS),
        ("code", "%%time\narguments = SFTConfig(max_length=96, packing=ask())"),
        ("code", "arguments.per_device_train_batch_size = 2\ntrainer = SFTTrainer(NAME, arguments)\ntrainer.train?"),
    ]
    path = tmp_path / "train.ipynb"
    path.write_text(
        json.dumps({"cells": [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]})
    )
    result = memplan.estimate(path)
    where = {entry.key: (entry.value, entry.source.removeprefix(str(path)), entry.line) for entry in result.given}
    assert where["max_length"] == (96, "[cell 4]", 2)
    assert where["per_device_train_batch_size"] == (2, "[cell 5]", 1)
    assert where["pytorch_cuda_alloc_conf"] == ("expandable_segments:True", "[cell 3]", 3)
    assert unresolved(result)[0].startswith(f"{path}[cell 4]:2: ")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_as_windows_saves_it(script, encoding):
    path = script("SFTTrainer(NAME)  # é\n")
    clean = memplan.estimate(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert memplan.estimate(path) == clean


CALLS_DOUBLE = "".join(f"def f{i}(): f{i + 1}(); f{i + 1}(); f{i + 1}()\n" for i in range(15)) + "f0()"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.py", "x = 1\ndef (", "a.py:2: not valid Python"),
        ("a.py", "x = '\0'", "not valid Python"),
        ("a.py", "#" * 300_000, "limit"),
        ("a.py", "x = " + "1 + " * 50_000 + "1", "deeply"),
        ("a.py", CALLS_DOUBLE, "limit"),
        ("a.py", "SFTTrainer('gpt2', args=SFTConfig(\nmax_length=-5))", "a.py:2: max_length"),
        ("a.ipynb", "{\n,", "a.ipynb:2: not a notebook"),
        ("a.ipynb", '{"cells": [1]}', "not a notebook"),
    ],
    ids=range(8),
)
def test_a_bad_file_gets_a_clear_error(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    with pytest.raises(memplan.InputError, match=words):
        memplan.estimate(tmp_path / name)


UNKNOWN_BATCH = """
    args = SFTConfig("out", per_device_train_batch_size=pick(), max_length=64, learning_rate=pick())
    SFTTrainer(NAME, args=args).train()
"""


def test_a_job_with_an_unknown_value_is_tight_at_best(script, python):
    path = script(UNKNOWN_BATCH)
    result = memplan.estimate(path, gpu="H200")
    assert result.verdict == "tight" and "unknown (per_device_train_batch_size)" in result.summary
    assert python("-m", "memplan", "check", "--strict", path, "--gpu", "H200").returncode == 1
    assert memplan.check(path, gpu="H200", per_device_train_batch_size=2, strict=True).verdict == "fits"
    assert memplan.estimate(path, gpu_memory="2GiB").verdict == "gpu_oom"
    assert memplan.estimate(path).verdict == "unknown"


def test_unknown_arguments_are_named_by_their_place(script):
    path = script('SFTTrainer(NAME, args=SFTConfig("out", max_length=64, **pick())).train()')
    result = memplan.estimate(path, gpu="H200")
    assert result.verdict == "tight" and f"train.py:{FIRST_LINE})" in result.summary


def test_plans_for_a_job_with_an_unknown_value_say_so(script):
    best = memplan.plan(script(UNKNOWN_BATCH), gpu="H200")[0]
    assert (best.changes, best.result.verdict) == ({}, "tight") and "unknown" in best.result.summary


@pytest.mark.parametrize(
    ("code", "rows"),
    [
        ("args = dataclasses.replace(args, per_device_train_batch_size=3)", 3),
        ("other = dataclasses.replace(args, per_device_train_batch_size=3)", 1),
        ("args = copy.deepcopy(args)\nargs.per_device_train_batch_size = 3", 3),
        ("copy.copy(args).per_device_train_batch_size = 3", 1),
        ("vars(args).update(per_device_train_batch_size=3)", 3),
        ("args.__dict__['per_device_train_batch_size'] = 3", 3),
    ],
)
def test_arguments_are_followed_through_copies(script, code, rows):
    result = memplan.estimate(script(LOAD + ARGUMENTS + code + TRAIN), gpu="H200")
    assert (given(result)["per_device_train_batch_size"], result.verdict) == (rows, "fits")


@pytest.mark.parametrize(
    "code",
    [
        "args = dataclasses.replace(args, **more())",
        "for p in model.parameters(): p.requires_grad = True",
        "model.requires_grad_(True)",
        "model.lm_head.requires_grad_()",
        "[setattr(p, 'requires_grad', True) for p in model.parameters()]",
        "class Thaw(transformers.TrainerCallback):\n  def on_epoch_end(self, model): model.requires_grad_(True)",
        "model.config.num_hidden_layers = 280",
        "teacher = AutoModelForCausalLM.from_pretrained(NAME)",
        "torch.cuda.set_per_process_memory_fraction(0.1)",
    ],
)
def test_what_is_not_counted_keeps_a_job_from_fitting(script, code):
    before = LOAD + ADAPT + ARGUMENTS
    path = script(before + code + TRAIN)
    result = memplan.estimate(path, gpu="H200")
    line = FIRST_LINE + (before + code).count("\n")
    assert result.verdict == "tight" and unresolved(result)[0].startswith(f"{path}:{line}: ")


@pytest.mark.parametrize("name", ["model", "args"])
def test_what_passes_through_unread_code_is_named_where_the_trainer_gets_it(script, name):
    result = memplan.estimate(script(LOAD + ARGUMENTS + f"{name} = adjust({name})" + TRAIN), gpu="H200")
    assert result.verdict == "tight" and f"train.py:{FIRST_LINE + 4})" in result.summary
    assert given(result)["max_length"] == 64


def test_what_follows_the_training_counts_too(script):
    def estimate(code):
        return memplan.estimate(script(LOAD + ARGUMENTS + TRAIN + code), gpu="H200")

    assert estimate("SFTTrainer(model).train()").verdict == estimate("trainer.predict(rows)").verdict == "tight"
    assert "evaluate" in [phase.phase for phase in estimate("trainer.evaluate()").phases]


def test_freezing_counts_unless_adapters_follow_it(script):
    def estimate(code):
        return memplan.estimate(script(LOAD + ARGUMENTS + code + TRAIN), gpu="H200")

    freeze = "for p in model.parameters(): p.requires_grad = False\n"
    assert unresolved(estimate(freeze))[0].endswith("--trainable_modules")
    assert estimate(freeze + ADAPT).verdict == estimate("model.requires_grad_(True)").verdict == "fits"


def test_no_limit_on_the_length_is_not_the_default_limit(script):
    path = script("SFTTrainer(NAME, args=SFTConfig(max_length=None))")
    result = memplan.estimate(path, gpu="H200")
    assert result.verdict == "tight" and "(max_length)" in result.summary
    assert memplan.estimate(path, gpu="H200", max_length=64).verdict == "fits"


def test_flags_describe_an_adapter_that_is_loaded(script):
    path = script(LOAD + ARGUMENTS + "model = peft.PeftModel.from_pretrained(model, 'mine', is_trainable=True)" + TRAIN)
    asked = [message.split()[-1] for message in unresolved(memplan.estimate(path))]
    assert asked == ["--lora_r", "--lora_target_modules"]
    told = memplan.estimate(path, gpu="H200", lora_r=4, lora_target_modules="all-linear")
    assert told.verdict == "fits" and told.parameters.trainable < told.parameters.total / 100


def test_a_variable_is_the_commands_or_else_the_scripts_default(script):
    path = script("""
        rows = 2 * int(os.environ.get("ROWS", "1").strip())
        SFTTrainer(NAME, args=SFTConfig(max_length=64, per_device_train_batch_size=rows))
    """)
    unset = memplan.estimate(path, gpu="H200")
    assert (given(unset)["per_device_train_batch_size"], unset.verdict) == (2, "tight")
    assert "taken as 2" in unresolved(unset)[0]
    by_command = memplan.estimate(["ROWS=3", "python", path], gpu="H200", visible_gpus=1)
    assert (given(by_command)["per_device_train_batch_size"], by_command.verdict) == (6, "fits")
