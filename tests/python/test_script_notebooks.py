"""Notebooks as people keep them: they write files, start their jobs by commands, and have cells that are broken."""

import json

import memplan
import pytest
from samples import given, messages
from script_samples import IMPORTS, LOAD, script_writer, unresolved

script = pytest.fixture(script_writer)
ROWS = "per_device_train_batch_size"
WRITE_SCRIPT = f"""%%writefile train.py
{IMPORTS}
parser = argparse.ArgumentParser()
parser.add_argument("--rows", type=int, default=1)
SFTTrainer(NAME, args=SFTConfig(max_length=64, {ROWS}=parser.parse_args().rows)).train()
"""
TRAIN = IMPORTS + "trainer = SFTTrainer(NAME, args=SFTConfig(max_length=64))\ntrainer.train()"
FACTORY = "model_name_or_path='Qwen/Qwen2.5-0.5B', stage='sft', finetuning_type='lora', template='qwen', cutoff_len=128"
AXOLOTL = "base_model: Qwen/Qwen2.5-0.5B\nmicro_batch_size: 3\nsequence_len: 128\nadapter: lora\nlora_r: 4\n"
AXOLOTL += "lora_target_linear: true\n"


@pytest.fixture
def notebook(tmp_path):
    def write(*codes):
        cells = [{"cell_type": "code", "source": code} for code in codes]
        (tmp_path / "job.ipynb").write_text(json.dumps({"cells": cells}))
        return tmp_path / "job.ipynb"

    return write


@pytest.mark.parametrize(
    ("cell", "rows", "ranks"),
    [
        ("!torchrun --nproc_per_node 2 \\\n  train.py --rows 3", 3, 2),
        ("n = 2\n!accelerate launch --multi_gpu --num_processes $n /content/train.py --rows {n * 2}", 4, 2),
        ("%env N=2\n!torchrun --nproc_per_node $N train.py", 1, 2),
        ("%%bash\nROWS=5\npython prepare.py\ntorchrun --nproc_per_node 2 train.py --rows $ROWS", 5, 2),
        ("%run train.py --rows 2", 2, 1),
        ("import subprocess, sys\nsubprocess.run([sys.executable, 'train.py', '--rows', '6'])", 6, 1),
        ("!ls", 1, 1),
    ],
)
def test_a_script_that_is_written_and_launched(notebook, tmp_path, cell, rows, ranks):
    (tmp_path / "train.py").write_text("stale = (")
    path = notebook("!pip install trl==0.24.0\n!python download.py", WRITE_SCRIPT, cell, "!python merge_trained.py")
    result = memplan.estimate(path, gpu="H200", visible_gpus=ranks)
    assert (given(result)[ROWS], given(result).get("num_processes", 1)) == (rows, ranks)
    assert (result.verdict, result.versions["trl"]) == ("fits", "0.24.0")
    assert (tmp_path / "train.py").read_text() == "stale = ("


def test_a_launch_is_placed_in_its_cell(notebook):
    path = notebook(WRITE_SCRIPT, "import os\n!torchrun --nproc_per_node 2 train.py")
    (entry,) = [entry for entry in memplan.estimate(path).given if entry.key == "num_processes"]
    assert (entry.source, entry.line) == (f"{path}[cell 2]", 2)


@pytest.mark.parametrize(
    "cells",
    [
        [f"import json\n%cd tool\njson.dump(dict({FACTORY}), open('a.json', 'w'))\n!llamafactory-cli train a.json"],
        ["%%writefile a.yml\n" + AXOLOTL, "!axolotl preprocess a.yml\n!axolotl train a.yml", "%%writefile a.yml\nb: 1"],
        [f"with open('a.yml', 'w') as f: f.write({AXOLOTL!r})", "!accelerate launch -m axolotl.cli.train ./a.yml"],
        ["%%writefile a.yml\n" + AXOLOTL, "%%writefile go.sh\naxolotl train a.yml", "!bash go.sh"],
    ],
)
def test_a_tools_file_that_is_written_and_launched(notebook, cells):
    result = memplan.estimate(notebook(*cells))
    assert result.batch.length == 128 and result.parameters.trainable < result.parameters.total / 50


def test_the_notebooks_own_trainer_reads_what_it_wrote(notebook):
    path = notebook(
        "%%writefile sizes.py\nROWS = 3",
        '%%writefile zero.json\n{"zero_optimization":',
        '%%writefile -a zero.json\n{"stage": 2}}',
        IMPORTS
        + f"from sizes import ROWS\nSFTTrainer(NAME, args=SFTConfig({ROWS}=ROWS, deepspeed='zero.json')).train()",
    )
    read = given(memplan.estimate(path))
    assert (read[ROWS], read["deepspeed.zero_optimization.stage"]) == (3, 2)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([WRITE_SCRIPT, "!python train.py", "!python train.py --rows 64"], "further launch"),
        ([WRITE_SCRIPT, IMPORTS + LOAD, "!python train.py"], "further model"),
        ([WRITE_SCRIPT, TRAIN, "!python train.py --rows 64"], "this launch"),
        ([TRAIN, "trainer.evaluate(a b)"], "not valid Python"),
    ],
)
def test_what_else_a_notebook_runs_is_said(notebook, cells, words):
    result = memplan.estimate(notebook(*cells), gpu="H200", visible_gpus=1)
    assert result.verdict == "tight" and words in unresolved(result)[0]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([WRITE_SCRIPT, "n = count()\n!torchrun --nproc_per_node {n} train.py"], r"\[cell 2\]:2: .*unknown"),
        (["import json\njson.dump({'stage': ask()}, open('a.json', 'w'))\n!llamafactory-cli train a.json"], "a.json"),
        (["f = open('a.yml', 'w')\nfor line in lines: f.write('a: 1')\n!axolotl train a.yml"], "what is written"),
        (["size = (", TRAIN], r"\[cell 1\]:1: not valid Python"),
        (["import keras\nsize = ("], "not valid Python"),
    ],
)
def test_a_job_that_cannot_be_known_is_an_error(notebook, cells, words):
    with pytest.raises(memplan.InputError, match=words):
        memplan.estimate(notebook(*cells))


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["!CUDA_VISIBLE_DEVICES=0 tune run lora_finetune --config llama3", IMPORTS + LOAD], "tune"),
        (["!somekit finetune_lora Qwen/Qwen2.5-0.5B"], "somekit finetune_lora"),
        (["import keras", "size = ("], "Keras"),
    ],
)
def test_another_tools_notebook_is_refused(notebook, cells, words):
    with pytest.raises(memplan.UnsupportedError, match=words):
        memplan.estimate(notebook(*cells), model="Qwen/Qwen2.5-0.5B")


def test_a_broken_cell_after_training_changes_nothing(notebook):
    assert memplan.estimate(notebook(TRAIN, "print(answer a)"), gpu="H200").verdict == "fits"


def test_a_script_that_starts_itself_is_read_once_more(script):
    path = script("os.system('torchrun --nproc_per_node 2 train.py --learning_rate 1')")
    with pytest.raises(memplan.UnsupportedError, match="no Trainer"):
        memplan.estimate(path)


@pytest.mark.parametrize("by_option", [False, True])
def test_a_flag_overrides_a_bad_value(script, by_option):
    path = script(f"SFTTrainer(NAME, args=SFTConfig(max_length=64, {ROWS}=-4))")
    if by_option:
        path = script("SFTTrainer(NAME, args=TrlParser([SFTConfig]).parse_args_and_config()[0])")
    source = ["python", path, f"--{ROWS}", "many"] if by_option else path
    with pytest.raises(memplan.InputError, match=ROWS):
        memplan.estimate(source)
    assert memplan.estimate(source, gpu="H200", visible_gpus=1, **{ROWS: 2}).verdict == "fits"


def rewritten(result):
    return result.verdict == "tight" and bool(messages(result, "file-rewritten"))


@pytest.mark.parametrize(
    ("cell", "is_changed"),
    [
        ("!sed -i 's/size: 3/size: 64/' a.yml", True),
        ("!echo 'lora_r: 512' >> /content/a.yml", True),
        ("!cp b.yml a.yml", True),
        ("%%bash\ncd data\necho x | tee -a ../*.yml", True),
        ("name = pick()\n!sed -i s/3/64/ {name}", True),
        ("import shutil\nshutil.copy('b.yml', 'a.yml')", True),
        ("!cp a.yml backup/ && sed s/3/64/ a.yml > b.yml 2>&1", False),
    ],
)
def test_a_file_that_is_changed_before_the_launch(notebook, cell, is_changed):
    path = notebook("%%writefile a.yml\n" + AXOLOTL, cell, "!axolotl train a.yml", "!sed -i s/3/64/ a.yml")
    assert rewritten(memplan.estimate(path, gpu="H200")) == is_changed


@pytest.mark.parametrize(
    ("cells", "is_changed"),
    [
        ([WRITE_SCRIPT, "!sed -i s/=1/=64/ train.py", "!python train.py"], True),
        (["!sed -i s/=1/=64/ train.py", WRITE_SCRIPT, "!python train.py"], False),
        ([WRITE_SCRIPT, "%%writefile go.sh\npython train.py", "!sed -i s/=1/=64/ train.py", "!bash go.sh"], True),
        (["%%writefile sizes.py\nN = 3", "!sed -i s/3/64/ sizes.py", "import sizes\n" + TRAIN], True),
        (["%%writefile z.json\n{}", "!cp y.json z.json", TRAIN.replace("=64", "=64, deepspeed='z.json'")], True),
    ],
)
def test_code_and_configs_that_are_changed(notebook, cells, is_changed):
    result = memplan.estimate(notebook(*cells), gpu="H200", visible_gpus=1)
    assert bool(messages(result, "file-rewritten")) == is_changed


def test_a_plan_says_that_the_notebook_writes_the_file(notebook):
    path = notebook("%%writefile a.yml\n" + AXOLOTL.replace("size: 3", "size: 512"), "!axolotl train a.yml")
    assert "a.yml:2, as the notebook or script writes it" in str(memplan.plan(path, gpu="L4"))
