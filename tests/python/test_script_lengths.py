"""How long a script's rows are."""

import memplan
import pytest
from script_samples import LOAD, launched, script_writer, unresolved

script = pytest.fixture(script_writer)

START = (
    LOAD
    + """import functools
tok = transformers.AutoTokenizer.from_pretrained(NAME)
data, collator = load(), None
def cut(text, n=512): return tok(text, truncation=True, max_length=n)
"""
)
CUT = "data = data.map(lambda row: cut(row['text']))\n"
PAD = "collator = transformers.DataCollatorForSeq2Seq(tok, padding='max_length', max_length=2048)\n"
COLLATE = """def collator(rows):
  batch = cut([row['text'] for row in rows], 2048)
  batch['labels'] = batch['input_ids'].clone()
  return batch
"""
PLAIN = "\nTrainer(model, TrainingArguments(), collator, data).train()"


@pytest.mark.parametrize(("padding", "alike"), [("'max_length'", True), ("True", False)])
def test_rows_padded_to_the_limit_make_batches_alike(script, padding, alike):
    code = f"data = data.map(lambda row: tok(row['text'], truncation=True, max_length=512, padding={padding}))"
    assert memplan.estimate(script(START + code + PLAIN), gpu="H200").batch.alike == alike


def test_a_collator_that_pads_outweighs_short_rows(script):
    assert memplan.estimate(script(START + CUT + PAD + PLAIN), gpu="H200", row_lengths=[90, 300]).batch.length == 2048


def test_shorter_rows_are_an_edit_at_every_limit(script):
    path = script(START + CUT.replace("])", "], 2048)") + PAD + PLAIN)
    result = memplan.estimate(path, gpu_memory=memplan.estimate(path).gpu.required // 2)
    (note,) = (finding for finding in result.findings if finding.id == "shorter-rows-fit")
    assert len({edit.line for edit in note.edits}) == 2


def length(result):
    """None if it is asked for."""
    if result.verdict == "fits":
        return result.request.get("max_length", 1024)
    (message,) = unresolved(result)
    assert result.verdict == "tight" and message.endswith("--max_length")
    return None


@pytest.mark.parametrize(
    ("code", "tokens"),
    [
        (CUT, 512),
        (CUT + "data = data.shuffle().filter(lambda row: row['ok']).train_test_split(0.1)['train']", 512),
        (CUT + "data = data.map(lambda row: {'labels': row['input_ids']})\ncut('a test', 4096)", 512),
        ("data = data.map(functools.partial(cut, n=128))", 128),
        ("data = data.map(cut, fn_kwargs={'n': 128}, batched=True)", 128),
        ("data = [cut(text) for text in data]", 512),
        ("tok = ask()\n" + CUT, 512),
        ("def f(row):\n  row.update(cut(row['text']))\n  return row\ndata = data.map(f)", 512),
        ("data = data.map(lambda row: {'input_ids': cut(row).input_ids + [tok.eos_token_id]})", 513),
        ("data = data.map(lambda row: {'input_ids': tok.apply_chat_template(row, truncation=True, max_length=9)})", 9),
        ("tok.model_max_length = 256\ndata = data.map(lambda row: tok(row['text'], truncation=True))", 256),
        ("class D:\n  def __getitem__(self, i): return {k: v.squeeze(0) for k, v in cut(i).items()}\ndata = D()", 512),
        (CUT + "collator = transformers.DataCollatorForLanguageModeling(tok, mlm=False)", 512),
        (CUT + "collator = lambda rows: tok.pad(rows, return_tensors='pt')", 512),
        (CUT + "collator = lambda rows: {'input_ids': torch.stack([row['input_ids'] for row in rows])}", 512),
        ("from elsewhere import data\n" + CUT, 512),
        (CUT + "data = data if ask() else None", 512),
        (
            "def f(row):\n  ids = cut(row)\n  while ask(): ids.input_ids.append(0)\n  return ids\ndata = data.map(f)",
            None,
        ),
        (CUT + PAD, 2048),
        (COLLATE, 2048),
        ("", None),
        (PAD, None),
        ("cut('a test')", None),
        ("data = data.map(lambda row: tok(row['text'], truncation=True))", None),
        ("data = data.map(lambda row: tok(row['text'], max_length=256, truncation=False))", None),
        ("data = data.map(lambda row: tok(row['text'], max_length=256, padding='max_length'))", None),
        ("data = data.map(lambda row: cut(row['text'], ask()))", None),
        ("data = data.map(lambda row: {'input_ids': cut(row['q'])['input_ids'] + cut(row['a'])['input_ids']})", None),
        ("def f(row):\n  out = cut(row)\n  out['input_ids'].extend(more())\n  return out\ndata = data.map(f)", None),
        ("def f(row):\n  out = cut(row)\n  out['input_ids'][ask()] = more()\n  return out\ndata = data.map(f)", None),
        (CUT + "data = data.map(lambda rows: {k: blocks(v) for k, v in rows.items()}, batched=True)", None),
        (CUT + "collator = lambda rows: {'input_ids': torch.cat([row['input_ids'] for row in rows])}", None),
        (CUT + "collator = make_collator()", None),
        (
            "def f(row):\n  out = cut(row)\n  ids = out.input_ids\n  ids += more()\n  return out\ndata = data.map(f)",
            None,
        ),
        (CUT + "data['train'] = load()\ndata = data.shuffle()['train']", None),
        ("if ask(): " + CUT, None),
    ],
)
def test_trainer_has_only_the_limit_of_its_rows(script, code, tokens):
    path = script(START + code + PLAIN)
    assert length(memplan.estimate(path, gpu="H200")) == tokens
    assert length(memplan.estimate(path, gpu="H200", max_length=64)) == 64


def test_the_command_may_tell_the_length(script):
    assert length(launched(script(START + PLAIN), "", {"block_size": 64, "gpu": "H200"})) == 64
    assert length(launched(script(START + PAD + PLAIN), "", {"block_size": 64, "gpu": "H200"})) is None


SKIP = "dataset_kwargs={'skip_prepare_dataset': True}"


@pytest.mark.parametrize(
    ("code", "arguments", "tokens"),
    [
        ("cut('a test', 64)", "", 1024),
        ("collator = transformers.DataCollatorForLanguageModeling(tok)", "max_length=128", 128),
        ("collator = lambda rows: tok.pad(rows)", "", 1024),
        (PAD, "max_length=128", 2048),
        (CUT, "max_length=data[0]['size']", None),
        (COLLATE, SKIP, 2048),
        (CUT, SKIP + ", max_length=128", 512),
        ("", SKIP + ", max_length=128", None),
        ("collator = make_collator()", "max_length=128", None),
    ],
)
def test_trl_cuts_only_the_rows_that_it_prepares(script, code, arguments, tokens):
    path = script(f"{START}{code}\nSFTTrainer(model, SFTConfig({arguments}), collator, data)")
    assert length(memplan.estimate(path, gpu="H200")) == tokens
