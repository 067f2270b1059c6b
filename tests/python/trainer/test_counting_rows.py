"""`memplan.row_lengths` against the rows that TRL's own trainers make."""

import json
import pickle

import datasets
import memplan
import pandas
import pytest
import tokenizers
import transformers
import trl
from samples import MODEL, TINY
from tiny_trainers import load_model

TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}{{ 'assistant ' * add_generation_prompt }}"
)


def words(count):
    return " ".join(["word"] * count)


def said(role, count):
    return [{"role": role, "content": words(count)}]


LAYOUTS = {
    "text": ("SFT", lambda n: {"text": words(n)}),
    "messages": ("SFT", lambda n: {"messages": said("user", 3) + said("assistant", n)}),
    "completions": ("SFT", lambda n: {"prompt": said("user", n), "completion": said("assistant", 2 * n)}),
    "pairs": (
        "DPO",
        lambda n: {"prompt": said("user", n), "chosen": said("assistant", 9), "rejected": said("assistant", n)},
    ),
}


@pytest.fixture(scope="module")
def tokenizer():
    vocabulary = {"<end>": 0, "word": 1, "user": 2, "assistant": 3}
    by_word = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<end>"))
    by_word.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=by_word, eos_token="<end>", pad_token="<end>", chat_template=TEMPLATE
    )


@pytest.mark.parametrize(("kind", "row"), LAYOUTS.values(), ids=LAYOUTS)
def test_text_is_counted_as_the_trainer_counts_it(tmp_path, tokenizer, kind, row):
    data = datasets.Dataset.from_list([row(count) for count in (4, 20, 11)])
    model = load_model(tmp_path, MODEL)
    arguments = getattr(trl, f"{kind}Config")(output_dir=str(tmp_path), use_cpu=True, bf16=False, report_to=[])
    trainer = getattr(trl, f"{kind}Trainer")(model, args=arguments, train_dataset=data, processing_class=tokenizer)
    of_text, of_trainer = memplan.row_lengths(data, tokenizer), memplan.row_lengths(trainer)
    assert (of_text, of_text.prompts) == (of_trainer, of_trainer.prompts)
    widest = trainer.data_collator(list(trainer.train_dataset))["input_ids"].shape[1]
    assert memplan.estimate(TINY, max_length=1024, row_lengths=trainer).batch.length == widest


@pytest.mark.parametrize("ending", ["jsonl", "parquet", "csv"])
def test_each_kind_of_file_gives_the_same_lengths(tmp_path, tokenizer, ending):
    data, path = datasets.Dataset.from_dict({"text": [words(4), words(20)]}), tmp_path / f"rows.{ending}"
    getattr(data, "to_" + ending.removesuffix("l"))(path)
    assert memplan.row_lengths(path, tokenizer) == [5, 21]


@pytest.mark.parametrize("tokenized", [True, False])
def test_a_sample_has_the_longest_row_and_the_spread_of_the_rest(tokenizer, tokenized):
    counts = [1 + index % 40 for index in range(1000)]
    counts[517] = 300
    rows = [{"input_ids": [1] * (count + 1)} if tokenized else {"text": words(count)} for count in counts]
    lengths = memplan.row_lengths(datasets.Dataset.from_list(rows), tokenizer, sample=100)
    assert (len(lengths), lengths.rows, max(lengths)) == (100, 1000, 301)
    assert sorted(lengths)[50] == pytest.approx(21, abs=1)
    assert pickle.loads(pickle.dumps(lengths)).rows == 1000


def test_a_row_dense_with_signs_is_sampled_though_others_have_more_bytes(tokenizer):
    rows = [{"text": "word" * 30}] * 200 + [{"text": "1 " * 40}]
    assert max(memplan.row_lengths(rows, tokenizer, sample=10)) == 41


def test_of_two_layouts_in_one_row_the_longer_counts(tokenizer):
    rows = [{"instruction": words(3), "output": words(5), "text": words(count)} for count in (2, 70)]
    assert memplan.row_lengths(pandas.DataFrame(rows), tokenizer) == [12, 71]


def test_the_command_writes_a_request(python, tmp_path, tokenizer):
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    (tmp_path / "rows.jsonl").write_text(json.dumps({"instruction": words(3), "input": "", "output": words(5)}))
    done = python("-m", "memplan", "lengths", "rows.jsonl", "--tokenizer", "tokenizer")
    assert json.loads(done.stdout) == {"row_lengths": [12], "prompt_lengths": [6]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"text": "word"}\n{"text": ', "cannot be read"),
        ('{"question": "word"}', "row 1: expected `text`.*has question"),
        ('{"prompt": "word", "completion": null}', "row 1: it has no value for completion"),
    ],
)
def test_data_that_cannot_be_counted_is_named(tmp_path, tokenizer, text, cause):
    (tmp_path / "rows.jsonl").write_text(text)
    with pytest.raises(memplan.InputError, match=f"rows.jsonl: {cause}"):
        memplan.row_lengths(tmp_path / "rows.jsonl", tokenizer)
