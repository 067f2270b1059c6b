"""What the command writes: JSON against its schemas, text, scheduler requests, the page and the snapshot."""

import json
import math
import pickle
from html.parser import HTMLParser

import jsonschema
import pytest
import yaml
from jobs import EXAMPLE, SMALL, TINY, TINY_MODEL

FSDP = {"distributed_type": "FSDP", "num_processes": 4, "fsdp_config": {"fsdp_version": 2, "fsdp_offload_params": True}}
REQUESTS = [
    TINY,
    {"model": TINY_MODEL},
    TINY | {"allocator_limit": "3MiB", "id": 1},
    TINY | FSDP,
    TINY | {"tf16": True},
]


def validator(root, name):
    schema = json.loads((root / f"docs/schemas/{name}.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def closed(schema):
    """The schema with no keys allowed beyond those that it describes."""
    if not isinstance(schema, dict):
        return schema
    return {key: closed(value) for key, value in schema.items()} | (
        {"additionalProperties": False} if "properties" in schema else {}
    )


@pytest.mark.parametrize("name", ["request", "result"])
def test_published_schema_is_current(memplan, root, name):
    published = (root / f"docs/schemas/{name}.json").read_text()
    assert memplan.output("schema", name) == published, f"run: memplan schema {name} > docs/schemas/{name}.json"


def test_results_meet_their_schema(memplan, root):
    strict = jsonschema.Draft202012Validator(closed(validator(root, "result").schema))
    results = [*memplan.batch(REQUESTS), memplan.estimate(*SMALL, "--timeline")]
    assert {result["verdict"] for result in results} == {"fits", "unknown", "gpu_oom"}
    for result in results:
        strict.validate(result)


def test_request_schema_tells_good_from_bad(root):
    requests = validator(root, "request")
    for request in [*REQUESTS, *(yaml.safe_load((root / file).read_text()) for file in EXAMPLE)]:
        requests.validate(request)
    for bad in [{"max_seq_length": -1}, {"trainer": "coach"}, {"bf16": []}, {"fsdp_config": {"fsdp_version": 3}}]:
        assert not requests.is_valid(bad), bad


def test_timeline_comes_on_request_and_reaches_the_peak(memplan):
    result = memplan.estimate(*SMALL, "--timeline")
    assert max(sum(point["allocated"].values()) for point in result.pop("timeline")) == result["gpu"]["peak_allocated"]
    assert result == memplan.estimate(*SMALL)


def test_scheduler_requests(memplan):
    job = [*SMALL, "--gpu", "A40", "--num_processes", 8, "--num_machines", 2]
    host = memplan.estimate(*job)["host"]
    gib = math.ceil((host["node_peak"] + host["margin"]) / 2**30)
    lines = memplan.output("estimate", *job, "--format", "slurm").splitlines()
    assert all(line.startswith("#") for line in lines)
    assert {"#SBATCH --nodes=2", "#SBATCH --gpus-per-node=4", f"#SBATCH --mem={gib}G"} <= set(lines)
    amounts = {"memory": f"{gib}Gi", "nvidia.com/gpu": 4}
    manifest = yaml.safe_load(memplan.output("estimate", *job, "--format", "kubernetes"))
    assert manifest == {
        "resources": {"requests": amounts | {"cpu": 8}, "limits": amounts},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}}],
    }


def test_scheduler_requests_count_the_loaders_workers(memplan):
    job = [*SMALL, "--num_processes", 8, "--dataloader_num_workers", 4, "--format"]
    assert "#SBATCH --cpus-per-task=48\n" in memplan.output("estimate", *job, "slurm")
    manifest = yaml.safe_load(memplan.output("estimate", *job, "kubernetes"))
    assert (manifest["resources"]["requests"]["cpu"], manifest["volumes"][0]["emptyDir"]["sizeLimit"]) == (48, "2Gi")


def test_kubernetes_is_asked_for_a_slice_by_its_name(memplan):
    manifest = yaml.safe_load(memplan.output("estimate", *SMALL, "--gpu", "a100_3g.40gb", "--format", "kubernetes"))
    assert manifest["resources"]["limits"].keys() == {"memory", "nvidia.com/mig-3g.40gb"}


@pytest.mark.parametrize("kind", ["slurm", "kubernetes"])
def test_scheduler_requests_carry_the_findings_as_comments(memplan, tmp_path, kind):
    path = tmp_path / "job\n#SBATCH --exclusive\u2028a: b.json"
    path.write_text(json.dumps(TINY | {"allocator_limit": "3MiB", "tf16": True}))
    lines = memplan.output("estimate", path, "--format", kind).splitlines()
    assert any(line.startswith("# error: ") and line.endswith("[gpu-oom]") for line in lines)
    (theirs,) = [line for line in lines if "--exclusive" in line]
    assert theirs.startswith("# warning: ") and "tf16" in theirs


def test_a_file_is_replaced_only_by_its_own_kind(memplan, tmp_path):
    job, page, snapshot = tmp_path / "job.json", tmp_path / "page", tmp_path / "snapshot"
    job.write_text(json.dumps(TINY))
    page.touch()
    for _ in range(2):
        memplan.output("estimate", job, "--html", page, "--snapshot", snapshot)
    (tmp_path / "theirs.html").write_text("<!DOCTYPE html><title>Mine</title>")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options in [
        ["--html", job],
        ["--html", snapshot],
        ["--html", tmp_path / "theirs.html"],
        ["--snapshot", page],
        ["--html", tmp_path / "new", "--snapshot", job],
    ]:
        assert "never overwritten" in memplan.refusal("estimate", job, *options)
    assert "same file" in memplan.refusal("estimate", job, "--html", tmp_path / "new", "--snapshot", tmp_path / "new")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_page_labels_every_phase_and_fills_no_bar_without_a_capacity(memplan, tmp_path):
    def page(*options):
        memplan.output("estimate", *SMALL, "--gradient_accumulation_steps", 8, "--html", tmp_path / "page", *options)
        return (tmp_path / "page").read_text()

    html = page()
    assert html.count(">opt</text>") == html.count("<title>optimizer</title></rect>") > 0
    assert "all processes of a node" not in html and "no capacity was given" in html
    assert "all processes of a node" in page("--host_memory", "64GiB")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= dict(attrs).keys()

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text(memplan, tmp_path):
    name = "<script>\x1b[2J\nreboot\u202e"
    (tmp_path / name).write_text(json.dumps(TINY_MODEL))
    card = {"format": 1, "kind": "gpu", "name": name, "aliases": ["odd"], "memory_gib": 9, "multiprocessors": 9}
    (tmp_path / "card.json").write_text(json.dumps(card | {"compute_capability": "8.0"}))
    job = [
        "estimate",
        *SMALL,
        "--model",
        tmp_path / name,
        "--profiles",
        tmp_path,
        "--gpu",
        "odd",
        "--html",
        tmp_path / "page",
    ]
    for kind in ["text", "details", "slurm", "kubernetes"]:
        assert r"<script>\x1b[2J\x0areboot\u202e" in memplan.output(*job, "--format", kind)
    page = Page((tmp_path / "page").read_text())
    assert page.tags.count("svg") == 2
    assert "script" not in page.tags
    assert "<script>" in page.text
    assert not page.attributes & {"src", "href"}


@pytest.mark.parametrize("options", ["expandable_segments:False", "expandable_segments:True"])
def test_snapshot_replays_to_the_reported_peak(memplan, tmp_path, options):
    result = memplan.estimate(*SMALL, "--pytorch_cuda_alloc_conf", options, "--snapshot", tmp_path / "run.pickle")
    snapshot = pickle.loads((tmp_path / "run.pickle").read_bytes())
    live, reserved, peak_reserved = {}, 0, 0
    for event in snapshot["device_traces"][0]:
        if event["action"] == "alloc":
            assert live.setdefault(event["addr"], event) is event
        elif event["action"] == "free_completed":
            del live[event["addr"]]
        elif event["action"].startswith("segment"):
            reserved += event["size"] if event["action"] in ("segment_alloc", "segment_map") else -event["size"]
            peak_reserved = max(peak_reserved, reserved)
    assert peak_reserved == result["gpu"]["peak_reserved"]
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    assert sum(block["size"] for block in blocks) == reserved
    assert {block["address"] for block in blocks if block["state"] != "inactive"} == set(live)
