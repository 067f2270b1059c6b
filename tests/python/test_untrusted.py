"""Confinement, which the readers in Python obey too."""

import json
import os
import pickle

import memplan
import pytest
from samples import MODEL, TINY, given

SECRET = "hunter2"
SCRIPT = (
    "import json\nfrom trl import SFTConfig, SFTTrainer\n{}\nSFTTrainer(model, args=SFTConfig(optim=optim)).train()\n"
)


@pytest.fixture
def folder(tmp_path):
    jobs = tmp_path / "jobs"
    jobs.mkdir()
    for place, optim in [(jobs, "adafactor"), (tmp_path, SECRET)]:
        (place / "choice.json").write_text(json.dumps({"optim": optim}))
        (place / "choice.py").write_text(f"optim = {optim!r}")
        (place / "requirements.txt").write_text(f"trl=={SECRET}")
    (jobs / "out").symlink_to(tmp_path)
    return jobs


def said(*sources, **keywords):
    try:
        return memplan.estimate(*sources, **keywords).render("json")
    except memplan.InputError as error:
        return str(error)


@pytest.mark.parametrize("line", ["optim = json.load(open('choice.json'))['optim']", "from choice import optim"])
def test_a_script_reads_what_is_under_the_folder(folder, line):
    (folder / "train.py").write_text(SCRIPT.format(line))
    assert given(memplan.estimate(TINY, "train.py", confine=folder))["optim"] == "adafactor"


@pytest.mark.parametrize(
    "line",
    [
        "optim = json.load(open('../choice.json'))['optim']",
        "optim = json.load(open('out/choice.json'))['optim']",
        "from out.choice import optim",
    ],
)
@pytest.mark.parametrize("source", [lambda path: path, lambda path: ["python", path]], ids=["file", "command"])
def test_a_script_reads_nothing_outside(folder, line, source, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "train.py").write_text(SCRIPT.format(line))
    assert SECRET in said(TINY, source("train.py"))
    assert SECRET not in said(TINY, source("train.py"), confine=folder)
    assert memplan.estimate(TINY, source("train.py"), confine=folder).verdict == "tight"


def test_nothing_tells_whether_a_file_outside_exists(folder):
    cell = {"cell_type": "code", "source": "%pip install -r out/requirements.txt\n" + SCRIPT.format("optim = 'sgd'")}
    (folder / "train.ipynb").write_text(json.dumps({"cells": [cell]}))
    sources = ["train.ipynb", "out/choice.py", "out/choice.json", "out/plain", folder.parent / "choice.py"]
    (folder.parent / "plain").touch()
    before = [said(TINY, source, confine=folder) for source in sources]
    for path in filter(os.path.isfile, folder.parent.iterdir()):
        path.unlink()
    assert [said(TINY, source, confine=folder) for source in sources] == before


@pytest.mark.parametrize(
    "call",
    [
        lambda path, **keywords: memplan.check(TINY, path, **keywords),
        lambda path, **keywords: memplan.peak_allocated(TINY, path, **keywords),
        lambda path, **keywords: memplan.plan(TINY, path, **keywords),
        lambda path, **keywords: memplan.sweep(TINY, over={"row_lengths": [path]}, **keywords),
        lambda path, **keywords: memplan.explain("Killed it", TINY, path, **keywords),
        memplan.calibrate,
    ],
)
def test_every_function_is_confined(folder, call):
    with pytest.raises(memplan.InputError, match="a confined request may name no file"):
        call(folder / "choice.json", confine="none")


def test_a_log_may_be_text_or_under_the_folder(folder):
    log = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
    (folder / "log").write_text(log)
    assert memplan.explain(log, confine="none").causes == memplan.explain("log", confine=folder).causes != []
    with pytest.raises(memplan.InputError, match="cannot read"):
        memplan.explain(folder / "log", confine="none")


def test_no_model_is_fetched_and_no_installed_version_is_assumed(monkeypatch):
    monkeypatch.setattr("memplan._context.fetch_config", pytest.fail)
    monkeypatch.setattr("memplan._versions.installed_versions", lambda: {"trl": "0.9.6"})
    with pytest.raises(memplan.UnknownModelError):
        memplan.estimate(model="nobody/nothing", confine="none")
    assert memplan.estimate(TINY, confine="none").versions == memplan.estimate(TINY, versions=None).versions
    assert memplan.estimate(TINY).versions["trl"] == "0.9.6"


def test_a_pickled_result_stays_confined(folder):
    (folder / "config.json").write_text(json.dumps(MODEL))
    result = memplan.estimate(TINY, model="config.json", confine=folder)
    assert pickle.loads(pickle.dumps(result)).render("slurm") == result.render("slurm")


def test_lengths_are_counted_only_under_the_folder(folder):
    pytest.importorskip("datasets")
    for place in (folder, folder.parent):
        (place / "rows.jsonl").write_text('{"input_ids": [1, 2, 3]}\n')
    assert memplan.row_lengths("rows.jsonl", confine=folder, progress=False) == [3]
    with pytest.raises(memplan.InputError, match="there is no such file"):
        memplan.row_lengths("out/rows.jsonl", confine=folder)
    with pytest.raises(memplan.InputError, match="loads no tokenizer"):
        memplan.row_lengths([{"text": "a"}], "gpt2", confine=folder)


def test_the_command_confines_the_scripts_of_a_batch(python, folder):
    (folder / "inside.py").write_text(SCRIPT.format("from choice import optim"))
    (folder / "prying.py").write_text(SCRIPT.format("from out.choice import optim"))
    lines = "".join(json.dumps(TINY | {"command": f"python {name}.py"}) + "\n" for name in ("inside", "prying"))
    inside, prying = python("-m", "memplan", "batch", "--confine", folder, input=lines).stdout.splitlines()
    assert "adafactor" in inside
    assert json.loads(prying)["verdict"] == "tight"
    assert "installed here" not in inside


@pytest.mark.parametrize("confine", ["", False, 3])
def test_a_wrong_confinement_is_an_error(confine):
    with pytest.raises(memplan.InputError, match="confine"):
        memplan.estimate(TINY, confine=confine)


def test_a_refusal_keeps_its_keys():
    with pytest.raises(memplan.UnsupportedError) as raised:
        memplan.estimate(TINY, torch_compile=True)
    assert [refusal["key"] for refusal in raised.value.refusals] == ["torch_compile"]
    assert pickle.loads(pickle.dumps(raised.value)).refusals == raised.value.refusals


def test_a_dict_may_hold_a_command_as_a_line_of_batch_does():
    words = ["torchrun", "--nproc_per_node", 2, "train.py"]
    expected = memplan.estimate(list(map(str, words)), TINY).to_dict()["ranks"]
    assert sum(rank["count"] for rank in expected) == 2
    for command in (words, " ".join(map(str, words))):
        assert memplan.estimate(TINY | {"command": command}).to_dict()["ranks"] == expected
