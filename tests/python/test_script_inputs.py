"""What a script gets from outside its code: installed packages, files and options."""

import json
import sys

import memplan
import pytest
from samples import given, messages
from script_samples import ARGUMENTS, IMPORTS, LOAD, TRAIN, launched, script_writer, unresolved

script = pytest.fixture(script_writer)


@pytest.fixture
def notebook(tmp_path):
    def write(*codes):
        cells = [{"cell_type": "code", "source": code} for code in (*codes, IMPORTS + "SFTTrainer(NAME)")]
        (tmp_path / "train.ipynb").write_text(json.dumps({"cells": cells}))
        return tmp_path / "train.ipynb"

    return write


def versions(result):
    return {key.removeprefix("versions."): value for key, value in given(result).items() if "versions." in key}


@pytest.mark.parametrize(
    ("code", "pins"),
    [
        ('%pip install -q "transformers==4.46.3" datasets==3.1 peft', {"transformers": "4.46.3"}),
        ("%%capture\n!pip install -U \\\n  'trl[peft]>=0.9,<0.12'  # torch==2.0", {"trl": ">=0.9,<0.12"}),
        ("%%bash\nuv pip install torch==2.4.0 && pip install torch==2.5.1", {"torch": "2.5.1"}),
        ("!{sys.executable} -m pip -q install git+https://example.org/peft.git@v0.13.2", {"peft": "0.13.2"}),
        ("!pip install -r pins.txt", {"trl": "0.12.1"}),
        ("# !pip install trl==0.9.6\n!pip install trl peft\n!pip install 'trl==0.9.6", {}),
    ],
)
def test_a_notebooks_pins_are_its_versions(notebook, tmp_path, code, pins):
    (tmp_path / "pins.txt").write_text("trl==0.12.1\n")
    result = memplan.estimate(notebook(code))
    assert versions(result) == pins and bool(messages(result, "version-not-pinned")) == ("<" in code)


def test_pins_yield_to_versions_that_are_given(notebook, tmp_path):
    path = notebook("import os\n%pip install trl==0.12.1 peft==0.13.2\n%pip install -r absent.txt")
    (tmp_path / "requirements.txt").write_text("trl==0.11.4\n")
    for sources in ([tmp_path / "requirements.txt", path], [path, tmp_path / "requirements.txt"]):
        result = memplan.estimate(*sources)
        assert versions(result) == {"trl": "0.11.4", "peft": "0.13.2"}
    assert [(e.source, e.line) for e in result.given if e.key == "versions.peft"] == [(f"{path}[cell 1]", 2)]
    assert "absent.txt" in messages(result, "version-not-pinned")[0]


def rows_read(script, code):
    return given(memplan.estimate(script(f"{code}\nSFTTrainer(NAME, args=SFTConfig(**c['training']))"))).get(ROWS)


ROWS = "per_device_train_batch_size"
CONFIG = json.dumps({"training": {ROWS: 3, "bf16": True}})
BOMB = "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(60))


@pytest.mark.parametrize(
    ("code", "content", "rows"),
    [
        ("with open('c') as f: c = json.load(f)", CONFIG, 3),
        ("c = json.loads(pathlib.Path('c').read_text())", CONFIG, 3),
        ("c = yaml.safe_load(open('c', 'r').read())", f"a: &a {{{ROWS}: 4}}\ntraining: *a", 4),
        ("json.dump(make(), open('./c', 'w'))\nc = json.load(open('c'))", CONFIG, None),
        ("c = json.load(open('absent'))", CONFIG, None),
        ("c = json.load(open('c'))", CONFIG[:-1], None),
        ("c = json.load(open('c'))", CONFIG + " " * 300_000, None),
        ("c = yaml.load(open('c'), yaml.Loader)", "training: !!python/name:os.getcwd", None),
        ("c = yaml.safe_load(open('c'))", "a0: &a0 {b: 1}\n" + BOMB, None),
    ],
    ids=range(9),
)
def test_a_config_file_that_a_script_loads(script, tmp_path, code, content, rows):
    if "yaml" in code:
        pytest.importorskip("yaml")
    (tmp_path / "c").write_text(content)
    assert rows_read(script, f"import json, pathlib, yaml\n{code}") == rows


def test_yaml_is_unknown_without_its_package(script, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    (tmp_path / "c").write_text(CONFIG)
    assert rows_read(script, "import yaml\nc = yaml.safe_load(open('c'))") is None


def test_click(script):
    path = script("""
        import click
        @click.command()
        @click.argument("base", default=NAME)
        @click.option("-b", "--batch", "rows", default=3)
        @click.option("--lora/--no-lora", default=True)
        @click.option("--cut", type=int, envvar="CUT", default=64)
        def main(base, rows, lora, cut):
            args = SFTConfig(per_device_train_batch_size=rows * 2, max_length=cut)
            SFTTrainer(base, args=args, peft_config=LoraConfig() if lora else None)
        main()
    """)
    result = launched(path, "")
    assert (given(result)[ROWS], given(result)["use_peft"]) == (6, True)
    assert [message.split()[-1] for message in unresolved(result)] == ["--max_length"]
    read = given(launched(path, "Qwen/Qwen3-0.6B -b 5 --no-lora"))
    assert (read["model"], read[ROWS], "use_peft" in read) == ("Qwen/Qwen3-0.6B", 10, False)


def test_argv(script):
    path = script(f"""
        import sys
        SFTTrainer(NAME, args=SFTConfig({ROWS}=int(sys.argv[1]) if len(sys.argv) > 1 else 2))
    """)
    assert [given(launched(path, words))[ROWS] for words in ("", "64")] == [2, 64]


@pytest.mark.parametrize("bf16", [True, False])
def test_bf16_settles_an_fp16_that_is_its_opposite(script, bf16):
    def estimate(switches, **flags):
        code = f"Trainer(AutoModelForCausalLM.from_pretrained(NAME, dtype='float32'), TrainingArguments({switches}))"
        return memplan.estimate(script(code), max_length=64, gpu="H200", **flags)

    told = estimate("bf16=torch.cuda.is_bf16_supported(), fp16=not torch.cuda.is_bf16_supported()", bf16=bf16)
    assert (told.verdict, told.gpu) == ("fits", estimate(f"bf16={bf16}, fp16={not bf16}").gpu)
    assert estimate("bf16=ask(), fp16=not other()", bf16=bf16).verdict == "tight"


@pytest.mark.parametrize(
    ("arguments", "reaches"),
    [
        (ARGUMENTS, False),
        ("parser = argparse.ArgumentParser()\nparser.add_argument('--seed')\n" + ARGUMENTS, False),
        ("(args,) = HfArgumentParser(SFTConfig).parse_args_into_dataclasses()\n", True),
        ("args = SFTConfig(**options_from_elsewhere())\n", True),
    ],
)
def test_an_option_counts_only_if_the_script_may_take_it(script, arguments, reaches):
    result = memplan.estimate(["python", script(LOAD + arguments + TRAIN), "--use_liger_kernel"])
    assert ("use_liger_kernel" in result.request) == reaches
    assert bool(messages(result, "setting-reaches-nothing")) != reaches
