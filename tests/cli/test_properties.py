"""What must hold of any answer, on seeded random jobs."""

import json
import random

import pytest
from harness.generate import random_cases
from harness.predictions import request_of
from harness.uneven import with_uneven_rows


@pytest.fixture(scope="module")
def requests():
    drawn = [request_of(case) for case in random_cases(seed=1, count=200)]
    return [{key: value for key, value in request.items() if key != "rank"} for request in drawn]


@pytest.fixture(scope="module")
def results(memplan, requests):
    answers = memplan.batch(requests)
    assert [answer["error"] for answer in answers if "error" in answer] == []
    return answers


def test_the_parts_sum_to_the_peak(results):
    for gpu in (result["gpu"] for result in results):
        assert sum(gpu["at_peak"].values()) == gpu["peak_allocated"]
        assert min(gpu["at_peak"].values()) >= 0
    for host in (result["host"] for result in results):
        assert sum(host["at_peak"].values()) == host["rank_peak"]
        assert min(host["at_peak"].values()) >= 0


def test_allocated_is_at_most_required_and_reserved(results):
    for result in results:
        gpu = result["gpu"]
        reserved = max(card["peak_reserved"] for rank in result["ranks"] for card in rank["devices"])
        assert gpu["peak_allocated"] <= gpu["required"] - gpu["outside_allocator"] <= reserved
        assert max(phase["peak_allocated"] for phase in result["phases"]) == gpu["peak_allocated"]
        assert all(phase["peak_allocated"] <= phase["peak_reserved"] for phase in result["phases"])


def failures_on(memplan, requests, capacities):
    cards = [request | {"gpu_memory": capacity} for request, capacity in zip(requests, capacities, strict=True)]
    return [any(found["id"] == "gpu-oom" for found in result["findings"]) for result in memplan.batch(cards)]


def test_a_card_of_required_bytes_runs_the_job(memplan, requests, results):
    assert not any(failures_on(memplan, requests, [result["gpu"]["required"] for result in results]))


def test_a_card_smaller_than_the_tensors_does_not(memplan, requests, results):
    sizes = [result["gpu"]["peak_allocated"] * 97 // 100 + result["gpu"]["outside_allocator"] for result in results]
    assert all(failures_on(memplan, requests, sizes))


def sizes_to_ask_for(result):
    return result["gpu"]["recommended"], result["host"]["recommended"]


def test_every_card_from_the_recommended_size_up_fits(memplan, root, requests):
    dice = random.Random(1)
    uneven = [request_of(with_uneven_rows(case, dice, 3)) for case in random_cases(seed=2, count=60)]
    once_failed = [json.loads(path.read_text()) for path in sorted(root.glob("tests/data/faults/*-fails.json"))]
    jobs = [{"gpu": "A40", **job, "rank": None} for job in (*once_failed, *requests, *uneven)]
    roomy = memplan.batch(job | {"gpu_memory": "1TiB"} for job in jobs)
    sized = [
        (job, sizes_to_ask_for(result)) for job, result in zip(jobs, roomy, strict=True) if result["verdict"] == "fits"
    ]
    assert len(sized) > 200 and len(once_failed) == 2
    for most in (1, 1.05, 1.5):
        results = memplan.batch(
            job | {"gpu_memory": int(gpu * dice.uniform(1, most)), "host_memory": int(host * dice.uniform(1, most))}
            for job, (gpu, host) in sized
        )
        assert [(each["verdict"], sizes_to_ask_for(each)) for each in results] == [
            ("fits", sizes) for _, sizes in sized
        ]


def test_the_recommended_sizes_are_the_same_on_a_card_that_is_too_small(memplan, requests, results):
    small = [
        job | {"gpu_memory": each["gpu"]["required"] * 2 // 3}
        for job, each in zip(requests[:30], results, strict=False)
    ]
    assert list(map(sizes_to_ask_for, memplan.batch(small))) == list(map(sizes_to_ask_for, results[:30]))


def test_the_node_holds_between_its_largest_rank_and_all_of_them(results):
    for result in results:
        ranks = result["ranks"]
        total = sum(rank["count"] * (rank["host_peak"] + result["host"]["nccl"]) for rank in ranks)
        assert max(rank["host_peak"] for rank in ranks) <= result["host"]["node_peak"] <= total


def test_the_same_request_gives_the_same_answer(memplan, requests, results):
    assert memplan.batch(requests[::-1]) == results[::-1]
