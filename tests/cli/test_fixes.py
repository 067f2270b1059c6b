"""A finding's fix cures it, and is shown as the edit that the user makes."""

import json

import pytest
from harness.generate import random_cases
from harness.plans import laid_over
from harness.predictions import request_of

ON_FP16 = {"dtype": "float16", "fp16": True, "bf16": False}


def errors(result):
    return {finding["id"] for finding in result["findings"] if finding["severity"] == "error"} - {"gpu-oom"}


def test_every_fix_cures_its_finding_and_brings_no_crash(memplan, root):
    drawn = [request_of(case) for case in random_cases(seed=3, count=40)]
    jobs = [json.loads(path.read_text()) for path in sorted(root.glob("tests/data/faults/fix-stays-*.json"))]
    jobs += [laid_over(job, change) for job in drawn for change in (ON_FP16, {"gpu": "T4"})]
    fixes = [
        (job, result, finding)
        for job, result in zip(jobs, memplan.batch(jobs), strict=True)
        for finding in result.get("findings", [])
        if finding["fix"]
    ]
    assert len(fixes) > 50 and [job for job, *_ in fixes[:1]] == jobs[:1]
    fixed = memplan.batch(laid_over(job, finding["fix"]) for job, _, finding in fixes)
    for (_, before, finding), after in zip(fixes, fixed, strict=True):
        assert finding["id"] not in [each["id"] for each in after["findings"]]
        assert errors(after) <= errors(before)


@pytest.mark.parametrize(
    ("name", "text", "edit", "line"),
    [
        ("sft.yaml", "model_name_or_path: gpt2\ntf32: true\n", "tf32: false", 2),
        ("job.json", '{"model": "gpt2",\n\n"tf32": true}', '"tf32": false', 3),
        ("run.sh", "trl sft --model_name_or_path gpt2 \\\n --tf32 true\n", "--tf32 false", 2),
    ],
)
def test_a_fix_is_written_in_the_language_of_its_file(memplan, tmp_path, name, text, edit, line):
    (tmp_path / name).write_text(text)
    words = [name, "--gpu", "T4"]
    (finding,) = (each for each in memplan.estimate(*words, cwd=tmp_path)["findings"] if each["id"].startswith("tf32"))
    assert [(each["text"], each["source"], each["line"]) for each in finding["edits"]] == [(edit, name, line)]
    assert f"fix:    {edit}  ({name}:{line})" in memplan.output("estimate", *words, cwd=tmp_path)
