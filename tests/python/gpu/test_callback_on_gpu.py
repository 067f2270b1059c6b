"""MemplanCallback on a real card, which no other process should be using. `pytest -s` shows the figures."""

import json

import memplan
import pytest
from samples import ROOT

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.mark.parametrize("kind", ["full", "lora", "sft"])
def test_the_record_holds_the_real_peaks_and_memplan_predicts_them(kind, python, tmp_path):
    if kind == "sft":
        pytest.importorskip("trl")
    # A process of its own starts with an empty allocator.
    done = python(ROOT / "tests/python/tiny_trainers.py", kind)
    assert done.returncode == 0, done.stderr
    real = json.loads(done.stdout.splitlines()[-1])
    record = json.loads((tmp_path / "memplan-runs.jsonl").read_text())
    measured = record["measured"]
    predicted = memplan.estimate(record["request"])
    sizes = {key: getattr(predicted.gpu, key) for key in ("peak_allocated", "peak_reserved", "outside_allocator")}
    print(json.dumps({"kind": kind, "card": record["card"], "measured": measured, "predicted": sizes}))

    assert real["verdict"] == "fits", done.stderr
    assert (measured["peak_allocated"], measured["peak_reserved"]) == (real["allocated"], real["reserved"])
    assert 100 * 2**20 < measured["outside_allocator"] < 4 * 2**30
    assert 100 * 2**20 < measured["host_peak"] <= measured["host_high_water"]
    assert record["card"]["total_memory"] == predicted.gpu.capacity
    assert predicted.gpu.peak_allocated == pytest.approx(measured["peak_allocated"], rel=0.03)
