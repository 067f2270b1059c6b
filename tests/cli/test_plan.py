"""`memplan plan`: every plan fits, holds nothing spare, and is the best that an exhaustive search finds."""

import itertools
import json

import pytest

MODEL = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 64000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
    "max_position_embeddings": 32768,
}
JOB = {
    "model": MODEL,
    "gpu": "A40",
    "bf16": True,
    "max_length": 2048,
    "per_device_train_batch_size": 4,
    "padded": False,
}
FSDP = {
    "distributed_type": "FSDP",
    "num_processes": 4,
    "fsdp_config": {"fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP", "fsdp_offload_params": False},
}


def laid_over(request, changes):
    merged = dict(request)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = laid_over(merged.get(key, {}), value) if isinstance(value, dict) else value
    return merged


def effective_batch(request):
    keys = ("per_device_train_batch_size", "gradient_accumulation_steps", "num_processes")
    rows, accumulation, processes = (request.get(key, 1) for key in keys)
    return rows * accumulation * processes


@pytest.fixture
def plan(memplan, tmp_path):
    def run(request, *options):
        path = tmp_path / "job.json"
        path.write_text(json.dumps(request, indent=1))
        return json.loads(memplan.output("plan", path, "--json", *options))

    return run


def verdicts(memplan, requests):
    return [result["verdict"] for result in memplan.batch(requests)]


@pytest.mark.parametrize(
    "job",
    [
        JOB | {"gpu_memory": "12GiB"},
        JOB | {"gpu_memory": "5GiB", "trainer": "sft"},
        JOB | FSDP | {"gpu_memory": "6GiB", "host_memory": "16GiB"},
        JOB | {"gpu_memory": "8GiB", "num_processes": 2, "deepspeed": {"zero_optimization": {"stage": 1}}},
        JOB | {"gpu_memory": "10GiB", "versions": {"transformers": "4.41.2"}},
    ],
)
def test_plans_fit_keep_the_batch_and_hold_nothing_spare(memplan, plan, job):
    plans = plan(job)["plans"]
    assert 1 <= len(plans) <= 5
    assert len({json.dumps(each["changes"], sort_keys=True) for each in plans}) == len(plans)
    kinds = [["same_model", "changes_model", "other_hardware"].index(each["kind"]) for each in plans]
    assert kinds == sorted(kinds)
    changed = [laid_over(job, each["changes"]) for each in plans]
    assert {effective_batch(request) for request in changed} == {effective_batch(job)}
    for each, result in zip(plans, memplan.batch(changed), strict=True):
        assert (result["verdict"], result["gpu"]) == ("fits", each["result"]["gpu"])

    companions = ("gradient_accumulation_steps", "bnb_4bit_compute_dtype")
    without_one = [
        laid_over(job, {key: value for key, value in each["changes"].items() if key != dropped})
        for each in plans
        for dropped in each["changes"]
        if dropped not in companions
    ]
    assert "fits" not in [result.get("verdict") for result in memplan.batch(without_one)]


@pytest.mark.parametrize("capacity", [7, 9, 11, 14, 18])
def test_the_plans_are_the_minimal_ones_of_an_exhaustive_search(memplan, plan, capacity):
    job = JOB | {"gpu_memory": f"{capacity}GiB"}
    axes = [
        [{}, *({"per_device_train_batch_size": rows, "gradient_accumulation_steps": 4 // rows} for rows in (2, 1))],
        [{}, {"gradient_checkpointing": True}],
        [{}, {"use_liger_kernel": True}],
        [{}, {"pytorch_cuda_alloc_conf": "expandable_segments:True"}],
    ]
    points = list(itertools.product(*(range(len(axis)) for axis in axes)))
    changes = {
        point: {k: v for axis, i in zip(axes, point, strict=True) for k, v in axis[i].items()} for point in points
    }
    answers = verdicts(memplan, [job | changes[point] for point in points])
    fitting = [point for point, verdict in zip(points, answers, strict=True) if verdict == "fits"]
    minimal = [
        p for p in fitting if not any(q != p and all(a <= b for a, b in zip(q, p, strict=True)) for q in fitting)
    ]

    kept = "attn_implementation,optim,use_peft,max_length,num_processes,gpu"
    found = [each["changes"] for each in plan(job, "--keep", kept)["plans"]]
    assert bool(found) == bool(minimal)
    assert all(each in [changes[point] for point in minimal] for each in found)
    assert len(found) >= min(len(minimal), 2)


def test_a_job_that_fits_needs_no_change(plan):
    assert [each["changes"] for each in plan(JOB)["plans"]] == [{}]


def test_a_crash_is_cured(memplan, plan):
    job = JOB | FSDP | {"use_peft": True, "load_in_4bit": True}
    assert verdicts(memplan, [job]) == ["will_crash"]
    assert plan(job)["plans"][0]["changes"] == {"bnb_4bit_quant_storage": "bfloat16"}


def test_with_no_plan_it_says_what_is_in_the_way(plan):
    answer = plan(JOB | {"gpu_memory": "2GiB"}, "--keep", "gpu,num_processes", "--keep", "use_peft")
    assert answer["plans"] == []
    assert "GiB short in the" in answer["obstacle"]


def test_edits_are_in_the_users_spelling_with_file_and_line(plan, tmp_path):
    job = {**{key: value for key, value in JOB.items() if key != "max_length"}, "max_seq_length": 512}
    (edit,) = plan(job, "--maximize", "max_length")["plans"][0]["edits"]
    lines = (tmp_path / "job.json").read_text().splitlines()
    assert (edit["key"], edit["source"]) == ("max_seq_length", str(tmp_path / "job.json"))
    assert "max_seq_length" in lines[edit["line"] - 1]


@pytest.mark.parametrize("key", ["max_length", "per_device_train_batch_size", "lora_r"])
def test_a_maximum_fits_with_the_value_below_it_and_not_the_one_above(memplan, plan, key):
    job = JOB | {"use_peft": True, "lora_target_modules": "all-linear", "gpu_memory": "20GiB"}
    best = plan(job, "--maximize", key)["plans"][0]["changes"][key]
    below, at, above = verdicts(memplan, [job | {key: best + step} for step in (-1, 0, 1)])
    assert (below, at) == ("fits", "fits")
    assert above != "fits"


def test_the_fewest_cards(memplan, plan):
    job = JOB | FSDP | {"gpu_memory": "8GiB", "gradient_checkpointing": True, "num_processes": 16, "num_machines": 2}
    job |= {"per_device_train_batch_size": 1, "max_length": 512}
    changed = laid_over(job, plan(job, "--minimize", "num_processes")["plans"][0]["changes"])
    assert effective_batch(changed) == 16
    fewer = changed | {"num_processes": changed["num_processes"] // 2}
    fewer["gradient_accumulation_steps"] *= 2
    assert verdicts(memplan, [changed])[0] == "fits" != verdicts(memplan, [fewer])[0]


def test_the_smallest_node_of_a_pool_comes_first(plan):
    plans = plan(JOB, "--nodes", "p5.48xlarge,g5.2xlarge")["plans"]
    assert [each["changes"]["node"] for each in plans] == ["g5.2xlarge", "p5.48xlarge"]


def test_checkpointing_costs_about_a_third_more_flops(plan):
    kept = "per_device_train_batch_size,use_liger_kernel,attn_implementation"
    best = plan(JOB | {"gpu_memory": "16GiB"}, "--keep", kept)["plans"][0]
    assert best["changes"]["gradient_checkpointing"]
    step = best["per_step"]
    assert 0.2 < step["extra_flops"] / (step["flops"] - step["extra_flops"]) < 1 / 3


def test_a_failing_estimate_ends_with_the_best_plan(memplan, tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(JOB | {"gpu_memory": "12GiB"}))
    assert memplan.output("estimate", tmp_path / "job.json").splitlines()[-1].startswith("Plan:     per_device")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--maximize", "learning_rate"], "cannot maximize"),
        (["--minimize", "max_length"], "cannot minimize"),
        (["--keep", "batchsize"], "'batchsize'"),
        (["--nodes", "g5.13xlarge"], "g5.12xlarge"),
    ],
)
def test_bad_options_are_named(memplan, options, words):
    assert words in memplan.refusal("plan", "--model", "Qwen/Qwen2.5-0.5B", "--gpu", "L4", *options)
