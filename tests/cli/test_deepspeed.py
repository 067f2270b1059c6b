"""What the measured DeepSpeed rows, all of rank 0 on the newest release, do not show."""

import pytest
from results import phase

PARAMETERS = 1_100_048_384
JOB = {
    "model": "TinyLlama/TinyLlama-1.1B-Chat-v1.0",
    "dtype": "bfloat16",
    "bf16": True,
    "attn_implementation": "eager",
    "max_length": 128,
    "gradient_checkpointing": True,
    "num_processes": 8,
    "save_strategy": "no",
}


def job(stage, zero=None, **changes):
    config = {"zero_optimization": {"stage": stage, "reduce_bucket_size": "auto", **(zero or {})}}
    return {**JOB, "deepspeed": config, **changes}


def test_each_stage_rests_at_its_share_of_the_model(memplan):
    results = memplan.batch([job(stage) for stage in range(4)])
    bytes_per_parameter = [2 + 12, 2 + 12 / 8, 2 + 12 / 8, (2 + 2 + 12) / 8]
    for result, expected in zip(results, bytes_per_parameter, strict=True):
        assert phase(result, "optimizer")["peak_allocated"] == pytest.approx(expected * PARAMETERS, rel=0.05)


def test_no_rank_of_stage_2_holds_more_than_those_walked(memplan):
    worst, *ranks = memplan.batch([job(2), *(job(2, rank=rank) for rank in range(8))])
    peaks = [result["gpu"]["peak_allocated"] for result in ranks]
    assert len(set(peaks)) > 1
    assert max(kind["devices"][0]["peak_allocated"] for kind in worst["ranks"]) == pytest.approx(max(peaks), rel=0.002)
    assert sum(kind["count"] for kind in worst["ranks"]) == 8
    assert worst["evidence"]["level"] == "derived"


def test_stage_3_keeps_less_gathered_when_told_to(memplan):
    least = {"stage3_max_live_parameters": 0, "stage3_max_reuse_distance": 0}
    default, tight = memplan.batch([job(3), job(3, least)])
    saved = phase(default, "forward")["peak_allocated"] - phase(tight, "forward")["peak_allocated"]
    assert saved > PARAMETERS


def test_offload_replaces_an_8_bit_optimizer(memplan):
    offload = {"offload_optimizer": {"device": "cpu"}}
    plain, narrow = memplan.batch([job(2, offload), job(2, offload, optim="adamw_bnb_8bit")])
    assert 0 <= narrow["host"]["rank_peak"] - plain["host"]["rank_peak"] < 2**27  # bitsandbytes is imported
    assert plain["host"]["rank_peak"] > 16 * PARAMETERS / 8


def test_the_model_is_whole_on_the_card_without_zero_init(memplan):
    partitioned, whole = memplan.batch([job(3, num_processes=64), job(3, num_processes=64, zero3_init_flag=False)])
    assert phase(partitioned, "prepare")["peak_allocated"] < PARAMETERS
    assert phase(whole, "prepare")["peak_allocated"] > 2 * PARAMETERS


def test_only_rank_0_keeps_the_gathered_model(memplan):
    gather = {"stage3_gather_16bit_weights_on_model_save": True}
    (result,) = memplan.batch([job(3, gather, save_strategy="epoch")])
    first, others = (kind["host_peak"] for kind in result["ranks"])
    assert first - others == pytest.approx(2 * PARAMETERS, rel=0.01)


def test_old_releases_flatten_on_the_host(memplan):
    new, old = memplan.batch([job(2, gpu="H200"), job(2, gpu="H200", versions={"deepspeed": "0.14.4"})])
    assert phase(old, "prepare")["host_peak"] > 4 * PARAMETERS > phase(new, "prepare")["host_peak"]


def test_flattening_on_the_card_never_decides_the_verdict(memplan):
    offloaded = job(2, {"offload_optimizer": {"device": "cpu"}}, pad_to_max_length=True)
    results = memplan.batch([{**offloaded, "gpu_memory": mib * 2**20} for mib in range(5400, 7400, 50)])
    assert {result["verdict"] for result in results} == {"fits"}
    smallest, *_, largest = (phase(result, "prepare")["peak_allocated"] for result in results)
    assert smallest < 2.5 * PARAMETERS
    assert largest == pytest.approx(4 * PARAMETERS, rel=0.01)


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        (job(2, bf16=False), "bf16"),
        (job(0, versions={"deepspeed": "0.14.4"}), "stage 0"),
        (job(3, {"offload_param": {"device": "nvme"}}), "NVMe"),
    ],
)
def test_what_is_not_modelled_is_named(memplan, request_, named):
    (answer,) = memplan.batch([request_])
    assert answer["error"]["status"] == "unsupported"
    assert named in answer["error"]["message"]
