"""Five reported failures, from the files and the command that each author had (tests/data/threads)."""

import json

import pytest

GIB = 2**30
SCRATCH = 34_494_087_168
FILES = ["requirements.txt", "script.yaml", "run.sh"]


class Thread:
    def __init__(self, memplan, folder, machine):
        self.memplan, self.folder, self.words = memplan, folder, [*FILES, *machine]

    def estimate(self, *more):
        return self.memplan.estimate(*self.words, *more, cwd=self.folder)

    def changed(self, changes, scratch, *more):
        (scratch / "changes.json").write_text(json.dumps(changes))
        return self.estimate(*more, scratch / "changes.json")

    def plans(self, *more):
        return json.loads(self.memplan.output("plan", "--json", *self.words, *more, cwd=self.folder))["plans"]

    def gate(self, *more):
        return self.memplan("check", *self.words, *more, cwd=self.folder).returncode


@pytest.fixture
def thread(memplan, root):
    return lambda name, *machine: Thread(memplan, root / "tests/data/threads" / name, machine)


def findings(result, severity=None):
    return {each["id"]: each for each in result["findings"] if severity in (None, each["severity"])}


def runs(result):
    return result["verdict"] in ("fits", "tight") and not findings(result, "error")


def test_qlora_70b_runs_on_its_pinned_versions_with_a_length_that_was_not_meant(thread, tmp_path):
    (tmp_path / "tf16.yaml").write_text("tf16: true\n")
    result = thread("qlora_70b", "--node", "g5.12xlarge").estimate(tmp_path / "tf16.yaml")
    assert runs(result)
    lost = [each["message"] for each in result["findings"] if each["id"] == "unknown-key"]
    assert any("recipe.yaml:3: max_seq_len" in message and "max_seq_length" in message for message in lost)
    assert any("tf16" in message and "reaches nothing" in message for message in lost)
    assert {row["key"]: row["value"] for row in result["given"]}["max_length"] == 512
    assert 100 * GIB < result["host"]["node_peak"] < result["host"]["capacity"]


def test_qlora_70b_crashes_from_transformers_4_41(thread, tmp_path):
    job = thread("qlora_70b", "--gpu", "H100-80GB", "--versions.transformers", "4.41.2")
    result = job.estimate()
    assert result["verdict"] == "will_crash"
    crash = findings(result, "error")["fsdp1-mixed-dtypes"]
    assert "Must flatten tensors with uniform dtype" in crash["symptom"]
    assert crash["fix"]["fsdp_config"]["cpu_ram_efficient_loading"] is True
    assert runs(job.changed(crash["fix"], tmp_path))
    assert "fsdp1-mixed-dtypes" in findings(job.estimate("--tf32", "false"), "error")  # the false cure


def test_qlora_70b_asks_too_much_of_a_t4(thread):
    result = thread("qlora_70b", "--gpu", "T4", "--model", "meta-llama/Meta-Llama-3-8B").estimate()
    assert {"tf32-needs-ampere", "bf16-needs-ampere"} <= findings(result).keys()
    assert result["verdict"] == "will_crash"


def test_qlora_8k_has_a_huge_attention_scratch_and_too_small_a_host(thread):
    job = thread("qlora_8k_a40")
    result = job.estimate()
    largest = result["gpu"]["largest_tensors"][0]
    assert (largest["bytes"], largest["category"], result["gpu"]["peak_phase"]) == (SCRATCH, "attention", "backward")
    assert "32.13 GiB" in findings(result, "error")["gpu-oom"]["symptom"]
    assert "host-oom" in findings(result, "error") and job.gate() == 1
    loading = next(phase["host_peak"] for phase in result["phases"] if phase["phase"] == "load")
    assert result["host"]["capacity"] == 16 * GIB and 4 * loading > 16e9


def test_qlora_8k_without_padding_is_told_what_padding_costs(thread):
    job = thread("qlora_8k_a40", "--host_memory", "64GiB")
    result = job.estimate("--padded", "false")
    assert runs(result)
    assert str(SCRATCH) in findings(result, "warning")["sdpa-backward-scratch"]["message"]
    assert runs(job.estimate("--versions.torch", "2.4.1"))


def test_vicuna_crashes_with_a_lack_of_memory_behind(thread, tmp_path):
    job = thread("vicuna_a40", "--gpu", "A40")
    result = job.estimate()
    assert result["verdict"] == "will_crash"
    errors = findings(result, "error")
    assert list(errors) == ["fa1-head-dim", "gpu-oom"]
    assert job.changed(errors["fa1-head-dim"]["fix"], tmp_path)["verdict"] == "gpu_oom"
    assert result["gpu"]["peak_allocated"] > 16 * result["parameters"]["total"] / 2


def test_vicuna_gets_a_plan_with_more_cards_or_lora(thread):
    plans = thread("vicuna_a40", "--gpu", "A40").plans()
    assert all(runs(plan["result"]) for plan in plans)
    assert any(plan["changes"].get("num_processes", 0) > 2 or plan["changes"].get("use_peft") for plan in plans)


def test_dpo_with_qlora_crashes_by_trainer_and_version(thread, tmp_path):
    job = thread("dpo_qlora", "--gpu", "A100-80GB")
    result = job.estimate()
    assert result["verdict"] == "will_crash"
    assert runs(job.changed(findings(result, "error")["dpo-kbit-fsdp1"]["fix"], tmp_path))
    assert "dpo-kbit-fsdp1" in findings(job.estimate("--trainer", "cpo"), "error")
    assert runs(job.estimate("--trainer", "sft"))
    assert "dpo-kbit-fsdp1" not in findings(job.estimate("--versions.trl", "0.29.0"))


def test_dpo_is_sized_at_its_longest_pair(thread):
    largest = thread("dpo_qlora", "--gpu", "A100-80GB").estimate()["gpu"]["largest_tensors"][0]
    assert largest["category"] == "logits"
    assert largest["shape"][0] == 2 and largest["shape"][1] in (2047, 2048)


def test_the_notebook_crashes_in_dataparallel(thread, tmp_path):
    job = thread("notebook_h200", "--gpu", "H200")
    result = job.estimate()
    assert result["verdict"] == "will_crash"
    errors = findings(result, "error")
    assert list(errors) == ["dataparallel-scalar"]
    assert "chunk expects at least a 1-dimensional tensor" in errors["dataparallel-scalar"]["symptom"]
    assert runs(job.changed(errors["dataparallel-scalar"]["fix"], tmp_path))
    assert runs(job.estimate("--gpu_ids", "0"))


@pytest.mark.parametrize("transformers", ["4.46.2", "4.51.3"])
def test_the_notebook_is_told_of_dataparallel_and_fp32_on_any_version(thread, transformers):
    result = thread("notebook_h200", "--gpu", "H200").estimate("--versions.transformers", transformers)
    found = findings(result)
    assert ("dataparallel-scalar" in found) == (transformers == "4.46.2")
    assert "not FSDP" in found["accidental-dataparallel"]["message"]
    assert "doubled" in found["accidental-dataparallel"]["message"]
    assert "No dtype was given" in found["fp32-by-default"]["message"]
    first, second = result["ranks"][0]["devices"]
    assert first["peak_allocated"] > second["peak_allocated"]
    assert result["parameters"]["trainable"] == 41_943_040
