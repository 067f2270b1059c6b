import pickle

import memplan
import pytest
from samples import SMALL

ERROR = "chunk expects at least a 1-dimensional tensor"


def test_a_log_is_text_bytes_a_path_or_an_exception(tmp_path):
    path = tmp_path / "run 1.log"
    path.write_text(ERROR)
    for log in (ERROR, ERROR.encode("utf-16"), path, str(path), RuntimeError(ERROR), f"\0 \udc80 {ERROR}" * 100_000):
        assert [cause.id for cause in memplan.explain(log).causes] == ["dataparallel-scalar"]
    with pytest.raises(memplan.InputError, match="cannot read"):
        memplan.explain("missing.log")


def test_the_job_gives_the_tensor():
    result = memplan.estimate(SMALL, gpu_memory="2GiB")
    symptom = next(finding.symptom for finding in result.findings if finding.id == "gpu-oom")
    explanation = pickle.loads(pickle.dumps(memplan.explain(symptom, SMALL, gpu_memory="2GiB")))
    tensor = explanation.causes[0].tensor
    assert tensor.bytes <= result.gpu.failed_allocation.bytes
    assert explanation.to_dict()["causes"][0]["tensor"]["name"] == tensor.name
    assert tensor.name in repr(explanation)
    assert memplan.explain(symptom).causes[0].tensor is None


def test_nothing_matches():
    assert memplan.explain("").causes == []


def test_the_checks_are_listed():
    assert ERROR in next(check for check in memplan.list_checks() if check["id"] == "dataparallel-scalar")["symptoms"]
