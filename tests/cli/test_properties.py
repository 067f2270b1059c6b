"""What must hold of any answer, on seeded random jobs."""

import pytest
from harness.generate import random_cases
from harness.predictions import request_of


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


def test_allocated_is_at_most_required_and_reserved(results):
    for result in results:
        gpu = result["gpu"]
        assert gpu["peak_allocated"] <= gpu["required"] - gpu["outside_allocator"] <= gpu["peak_reserved"]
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


def test_the_node_holds_between_its_largest_rank_and_all_of_them(results):
    for result in results:
        ranks = result["ranks"]
        total = sum(rank["count"] * (rank["host_peak"] + result["host"]["nccl"]) for rank in ranks)
        assert max(rank["host_peak"] for rank in ranks) <= result["host"]["node_peak"] <= total


def test_the_same_request_gives_the_same_answer(memplan, requests, results):
    assert memplan.batch(requests[::-1]) == results[::-1]
