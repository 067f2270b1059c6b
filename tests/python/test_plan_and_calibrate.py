import json
import pickle

import memplan
import pytest
from samples import ROOT, SMALL, TINY

CRAMPED = SMALL | {"dtype": "bfloat16", "per_device_train_batch_size": 4, "gpu_memory": "8GiB"}
RECORDS = ROOT / "tests/cli/stored/records-v1.jsonl"


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    path = tmp_path_factory.mktemp("plans") / "<b>.json"
    path.write_text(json.dumps(CRAMPED, indent=0))
    return memplan.plan(path, keep="optim")


def test_plans_are_typed_and_hold_all_of_the_json(plans):
    assert memplan.estimate(CRAMPED).verdict == "gpu_oom"
    assert plans and plans.obstacle is None and list(plans) == plans[:] == plans.plans
    assert [plan.to_dict() for plan in plans] == plans.to_dict()["plans"]
    assert all(plan.result.verdict == "fits" and "optim" not in plan.changes for plan in plans)
    best = plans[0]
    assert best.kind == "same_model" and best.per_step.flops > 0
    assert memplan.estimate(CRAMPED, **best.changes).gpu == best.result.gpu


def test_plans_show_themselves_and_pickle(plans):
    assert f"{plans[0].edits[0].key}=" in repr(plans[0]) and repr(plans[0]) in repr(plans)
    assert str(plans).startswith("Plan 1: ")
    html = plans._repr_html_()
    assert html.count("<tr>") == len(plans) + 1 and "&lt;b&gt;.json:" in html and "<b>" not in html
    copy = pickle.loads(pickle.dumps(plans))
    assert copy == plans and copy[0] == plans[0] and copy._repr_html_() == html


def test_goals_and_obstacles():
    job = TINY | {"allocator_limit": "200MiB"}
    (most,) = memplan.plan(job, maximize="per_device_train_batch_size")
    rows = most.changes["per_device_train_batch_size"]
    assert memplan.estimate(job, per_device_train_batch_size=rows + 1).verdict == "gpu_oom"
    assert repr(memplan.plan(TINY)[0]) == "<Plan same_model: no change>"
    assert memplan.plan(TINY, gpu=None, nodes=["g5.2xlarge"])[0].changes["node"] == "g5.2xlarge"

    none = memplan.plan(TINY, gpu_memory="512MiB", maximize="max_length")
    assert not none and "short" in none.obstacle and "none fits" in repr(none) and "short" in none._repr_html_()
    assert none.nearest.changes == {"max_length": 16} and none.nearest.result.verdict == "gpu_oom"
    with pytest.raises(memplan.InputError, match="cannot minimize"):
        memplan.plan(TINY, minimize="max_length")


def test_calibrate(tmp_path):
    fitted = memplan.calibrate(RECORDS, output=tmp_path / "site.json")
    assert json.loads((tmp_path / "site.json").read_text()) == fitted.site == memplan.calibrate(RECORDS).site
    assert memplan.estimate(TINY, site=fitted.site).gpu.outside_allocator == fitted.terms[0].fitted == 500 * 2**20
    assert fitted.held_out_error.gpu.after < fitted.held_out_error.gpu.before
    assert all(hasattr(fitted, key) for key in fitted.to_dict())
    assert "cuda_context 500 MiB, nccl unset" in repr(fitted) and "Held-out error" in fitted._repr_html_()
    assert pickle.loads(pickle.dumps(fitted)).terms == fitted.terms
    for records, words in [([], "at least one file"), ([{}], "expected a path"), ([tmp_path / "site.json"], ":1: ")]:
        with pytest.raises(memplan.InputError, match=words):
            memplan.calibrate(*records)
