"""The widest batch that a run draws from rows of known lengths, and the files that hold those."""

import json
import math
import random

import pytest
from check_cases import FLASH, WIDE, job
from jobs import SUMMER_2026, TINY_MODEL

JOB = job(WIDE, trainer="sft", use_peft=True, max_length=1024, per_device_train_batch_size=4)
DICE = random.Random(3)
LENGTHS = [min(int(DICE.lognormvariate(math.log(150), 0.5)), 700) for _ in range(2000)] + [701]
FLATTENED = JOB | FLASH | SUMMER_2026 | {"padding_free": True, "max_length": "unlimited", "row_lengths": LENGTHS}


def peaks(memplan, *requests):
    return [result["gpu"]["peak_allocated"] for result in memplan.batch(requests)]


@pytest.mark.parametrize(
    ("change", "width"),
    [
        ({}, 701),
        ({"pad_to_multiple_of": 64}, 704),
        ({"max_length": 512}, 512),
        ({"max_length": "unlimited"}, 701),
        ({"pad_to_max_length": True}, 1024),
        ({"trainer": "dpo"}, 701),
        ({"batch_widths": [96, 320, 200]}, 320),
    ],
)
def test_a_padded_batch_is_as_wide_as_the_longest_row(memplan, change, width):
    cut = JOB | {"trainer": change.get("trainer", "sft"), "max_length": width}
    known, at_width = memplan.batch([JOB | {"row_lengths": LENGTHS} | change, cut])
    assert (known["batch"]["rows"], known["batch"]["length"]) == (4, width)
    assert known["gpu"]["peak_allocated"] == pytest.approx(at_width["gpu"]["peak_allocated"], rel=0.02)


def test_about_one_run_in_a_hundred_draws_a_fuller_flattened_batch(memplan):
    (result,) = memplan.batch([FLATTENED])
    dice = random.Random(4)
    fullest = sorted(max(sum(dice.choices(LENGTHS, k=4)) for _ in range(1500)) for _ in range(200))
    assert fullest[190] <= result["batch"]["tokens"] <= 1.1 * fullest[-1] < 4 * max(LENGTHS)


@pytest.mark.parametrize(
    "key",
    [{"group_by_length": True}, *({"train_sampling_strategy": word} for word in ("group_by_length", "sequential"))],
)
def test_grouping_by_length_brings_the_longest_rows_together(memplan, key):
    (result,) = memplan.batch([FLATTENED | key])
    assert result["batch"]["tokens"] == pytest.approx(sum(sorted(LENGTHS)[-4:]), abs=1)


def test_packing_fills_rows_as_far_as_whole_examples_go(memplan):
    packed = JOB | FLASH | SUMMER_2026 | {"packing": True, "row_lengths": [300] * 50}
    best_fit, wrapped = memplan.batch([packed, packed | {"packing_strategy": "wrapped"}])
    assert (best_fit["batch"]["tokens"], wrapped["batch"]["tokens"]) == (4 * 900, 4 * 1024)
    assert wrapped["batch"]["alike"]


@pytest.mark.parametrize(("given", "width"), [([30, 900], 900), ([30, 5000], 1024), ([30, 40], 40)])
def test_evaluation_has_rows_of_its_own(memplan, given, width):
    evaluating = JOB | {"trainer": "transformers", "eval_strategy": "epoch"}
    results = memplan.batch(
        [evaluating | {"row_lengths": [50, 99], "eval_row_lengths": given}, evaluating | {"max_length": width}]
    )
    own, at_width = (each["phases"][-1] for each in results)
    assert (own["phase"], results[0]["batch"]["length"]) == ("evaluate", 99)
    assert own["peak_allocated"] == pytest.approx(at_width["peak_allocated"], rel=0.001)


def test_the_longest_limit_worth_having_is_the_longest_row(memplan, tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(JOB | {"row_lengths": [100, 200]}))
    (plan,) = json.loads(memplan.output("plan", tmp_path / "job.json", "--maximize", "max_length", "--json"))["plans"]
    assert (plan["changes"], plan["kind"]) == ({"max_length": 200}, "same_model")


def test_tokens_with_no_label_shrink_a_loss_that_skips_them(memplan):
    whole = JOB | {"trainer": "dpo", "per_device_train_batch_size": 1, "row_lengths": [1024] * 3}
    whole["model"] = TINY_MODEL | {"vocab_size": 64000}
    prompted = peaks(memplan, whole | {"prompt_lengths": [800] * 3}, whole | {"min_prompt_length": 800})
    assert prompted[0] == prompted[1] < peaks(memplan, whole)[0]


@pytest.mark.parametrize(
    "text",
    [
        "[40, 700, 12]",
        "40\n700\n12\n",
        "\ufefflength\r\n40\r\n700\r\n\r\n12\r\n",
        "40.0;700.0;12.0",
        '{"row_lengths": [40, 700, 12], "prompt_lengths": [0, 0, 0]}\n',
        "[\n 40,\n 700,\n 12\n]",
    ],
)
def test_a_file_of_lengths_is_read_as_people_save_it(memplan, tmp_path, text):
    (tmp_path / "lengths").write_text(text, encoding="utf-8", newline="")
    (tmp_path / "job.json").write_text(json.dumps(JOB | {"row_lengths": "lengths"}))
    (listed,) = memplan.batch([JOB | {"row_lengths": [40, 700, 12]}])
    assert memplan.estimate(tmp_path / "job.json")["gpu"] == listed["gpu"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("40\n7.5\n", "lengths:2: expected a whole number"),
        ("40\n-1\n", "lengths:2: expected at least 0"),
        ('{"text": "a row"}\n', "`memplan lengths` counts"),
        ("100\n3,500\n", "lengths:2: expected one number a line"),
        ("length\n", "holds no lengths"),
        ("0\n0\n", "every row is empty"),
    ],
)
def test_a_bad_file_of_lengths_is_named(memplan, tmp_path, text, said):
    (tmp_path / "lengths").write_text(text)
    message = memplan.refusal("estimate", "--model", "gpt2", "--row_lengths", tmp_path / "lengths")
    assert said in message and "row_lengths" in message


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"prompt_lengths": [1]}, "has 1 lengths, and `row_lengths` has 2"),
        ({"prompt_lengths": [1, 31]}, "item 2 is 31, in a row of 30"),
        ({"train_sampling_strategy": "batch_rebalance"}, "is not modelled"),
    ],
)
def test_what_contradicts_the_lengths_is_refused(memplan, change, said):
    (result,) = memplan.batch([JOB | {"row_lengths": [20, 30]} | change])
    assert said in result["error"]["message"]
