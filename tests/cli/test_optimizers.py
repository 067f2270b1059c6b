"""The optimizers of other packages and of the tools. Their sizes on a card are in data/measured/optimizers.jsonl."""

import json

import pytest
from jobs import SUMMER_2026, TINY, TINY_MODEL
from results import findings, phase

VOCABULARY, HIDDEN = 64_000, 512
MODEL = TINY_MODEL | {"vocab_size": VOCABULARY, "hidden_size": HIDDEN, "intermediate_size": 2048}
TABLE = VOCABULARY * HIDDEN
JOB = TINY | SUMMER_2026 | {"model": MODEL, "dtype": "bfloat16", "max_length": 8, "save_strategy": "no"}
FSDP = {"distributed_type": "FSDP", "num_processes": 4, "fsdp_config.auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
ZERO = {"deepspeed": {"zero_optimization": {"stage": 2}}, "num_processes": 2}
GALORE = {"use_galore": True, "optim": "adamw_torch"}


def step_peaks(memplan, *changes):
    return [phase(result, "optimizer")["peak_allocated"] for result in memplan.batch(JOB | each for each in changes)]


@pytest.mark.parametrize(("optim", "state", "temporaries"), [("adamw_torch_8bit", 2, 8), ("adamw_torch_4bit", 1, 24)])
def test_torchao_takes_its_temporaries_for_the_largest_tensor(memplan, optim, state, temporaries):
    only_head = {"trainable_modules": ["lm_head"]}
    bare, quantized = step_peaks(memplan, only_head | {"optim": "sgd"}, only_head | {"optim": optim})
    assert 0 <= quantized - bare - (state + temporaries) * TABLE < 2 * 60 * 2**20  # tuning the kernels


def test_torchao_keeps_plain_moments_for_a_size_that_is_no_multiple_of_its_block(memplan):
    model = MODEL | {"vocab_size": VOCABULARY + 1, "hidden_size": 130}
    job = {"trainable_modules": ["lm_head"], "model": model}
    fused, quantized = step_peaks(memplan, job | {"optim": "adamw_torch_fused"}, job | {"optim": "adamw_torch_8bit"})
    assert fused < quantized < fused + 2 * 60 * 2**20


def test_torchao_steps_fsdp2s_shards(memplan):
    [result] = memplan.batch([JOB | FSDP | {"fsdp_config.version": 2, "optim": "adamw_torch_8bit"}])
    assert result["verdict"] == "fits"


def test_schedule_free_takes_what_torchs_optimizers_do(memplan):
    peaks = step_peaks(
        memplan, *({"optim": name} for name in ("adamw_torch", "schedule_free_adamw", "schedule_free_radam"))
    )
    assert peaks[1] == peaks[2] == pytest.approx(peaks[0], rel=0.001)


def test_stepping_layer_by_layer_leaves_no_gradients_for_the_step(memplan):
    whole, layerwise = step_peaks(memplan, GALORE, GALORE | {"galore_layerwise": True})
    assert whole - layerwise > 2 * 2 * TABLE


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"optim": "muon"} | ZERO, "optim"),
        ({"optim": "muon", "fsdp_config.version": 1} | FSDP, "optim"),
        ({"optim": "muon", "fsdp_config.version": 2} | FSDP | {"num_processes": 3}, "optim"),
        ({"optim": "schedule_free_adamw"} | ZERO, "optim"),
        ({"optim": "adamw_torch_8bit", "optim_args": "block_size=64"}, "optim_args"),
        ({"use_adam_mini": True} | FSDP, "use_adam_mini"),
        (GALORE | {"optim": "adamw_bnb_8bit"}, "use_galore"),
    ],
)
def test_what_is_refused_is_named(memplan, changes, key):
    [result] = memplan.batch([JOB | changes])
    assert [each["key"] for each in result["error"]["refusals"]] == [key]


def test_llamafactorys_keys(memplan, tmp_path):
    def estimate(**keys):
        recipe = {
            "model_name_or_path": "config.json",
            "template": "default",
            "cutoff_len": 8,
            "finetuning_type": "full",
        }
        (tmp_path / "config.json").write_text(json.dumps(MODEL))
        (tmp_path / "job.yml").write_text("".join(f"{k}: {json.dumps(v)}\n" for k, v in (recipe | keys).items()))
        return memplan.estimate("job.yml", "--gpu", "A40", cwd=tmp_path)

    assert "galore-unknown-optim" in findings(estimate(use_apollo=True))
    low, high = (estimate(use_apollo=True, optim="adamw_torch", apollo_rank=rank, apollo_scale=1) for rank in (8, 256))
    assert low["verdict"] == "fits" and "unknown-key" not in findings(low)
    assert low["gpu"]["peak_allocated"] < high["gpu"]["peak_allocated"]
