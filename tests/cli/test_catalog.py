"""Naming models, cards and nodes."""

import json

import pytest
from jobs import SMALL, TINY, TINY_MODEL


def listed(memplan, what, *words, **options):
    return json.loads(memplan.output("list", what, "--json", *words, **options))[what]


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1))
    return path


def card(**keys):
    return {
        "format": 1,
        "kind": "gpu",
        "name": "Lab",
        "memory_gib": 10,
        "compute_capability": "8.6",
        "multiprocessors": 9,
    } | keys


def test_cards_by_any_usual_spelling(memplan):
    spellings = {
        "a100-80gb": "A100-80GB",
        "A100 80 GB": "A100-80GB",
        "a100_80g": "A100-80GB",
        "A100-PCIE-40GB": "A100-40GB",
        "A100": "A100-40GB",
        "NVIDIA H100 80GB HBM3": "H100-80GB",
        "h100-sxm5-80gb": "H100-80GB",
        "NVIDIA H100 PCIe": "H100-PCIe",
        "NVIDIA A10G": "A10G",
        "a10": "A10",
        "Tesla T4": "T4",
        "NVIDIA GeForce RTX 4090": "RTX-4090",
        "rtx3090": "RTX-3090",
        "A6000": "RTX-A6000",
        "NVIDIA H20": "H20",
        "NVIDIA H800 PCIe": "H800",
        "a800-sxm4-80gb": "A800-80GB",
        "NVIDIA H200 NVL": "H200-NVL",
        "NVIDIA GB200": "GB200",
        "NVIDIA GeForce RTX 2080 Ti": "RTX-2080-Ti",
        "2080ti": "RTX-2080-Ti",
        "a5000": "RTX-A5000",
    }
    spellings |= {
        name: gpu["name"]
        for gpu in listed(memplan, "gpus")
        if not gpu["rocm"]
        for name in [gpu["name"], *gpu["aliases"]]
    }
    results = memplan.batch(TINY | {"gpu": name} for name in spellings)
    assert [result["gpu"]["name"] for result in results] == list(spellings.values())


def test_every_node_gives_its_card_and_memory(memplan):
    nodes = listed(memplan, "nodes")
    results = memplan.batch(TINY | {"gpu": None, "node": node["name"].upper(), "visible_gpus": 1} for node in nodes)
    assert [(r["gpu"]["name"], r["host"]["capacity"]) for r in results] == [(n["gpu"], n["host_memory"]) for n in nodes]


def test_every_model_name_is_unique_and_found(memplan, root):
    models = listed(memplan, "models")
    assert {model["name"].replace("/", "--") for model in models} == {path.stem for path in root.glob("models/*.json")}
    names = [name for model in models for name in [model["name"], *model["aliases"]]]
    assert len({name.lower() for name in names}) == len(names)
    # A batch beyond the limit on tokens is refused only after the model is found, and spares the walk.
    results = memplan.batch({"model": name, "max_length": 2**24} for name in names)
    assert {result["error"]["status"] for result in results} <= {"bad_input", "unsupported"}


@pytest.mark.parametrize("name", ["unsloth/llama-3-8b-bnb-4bit", "Qwen/Qwen2.5-7B-Instruct-AWQ", "microsoft/phi-2"])
def test_another_model_is_not_suggested(memplan, name):
    message = memplan.refusal("estimate", "--model", name)
    assert "did you mean" not in message and "hf download" in message


def test_unknown_names_get_the_nearest(memplan):
    assert "'Qwen/Qwen2.5-7B'" in memplan.refusal("estimate", "--model", "Qwen/Qwen2.5-7C")
    assert "'A100-80GB'" in memplan.refusal("estimate", *SMALL, "--gpu", "A100-81GB")
    assert "'g5.12xlarge'" in memplan.refusal("estimate", *SMALL, "--node", "g5.12xlage")
    errors = [result["error"] for result in memplan.batch([{"model": "nobody/nothing"}, {"model": "./nothing"}])]
    assert [(error["status"], error.get("model")) for error in errors] == [
        ("unknown_model", "nobody/nothing"),
        ("bad_input", None),
    ]


def test_model_from_a_file_a_folder_or_a_short_name(memplan, tmp_path):
    config = write(tmp_path / "config.json", TINY_MODEL)
    by_file, by_folder, inline, short = memplan.batch(
        {"model": model} for model in [str(config), str(tmp_path), TINY_MODEL, "qwen2.5-0.5b-instruct"]
    )
    assert by_file["gpu"] == by_folder["gpu"] == inline["gpu"]
    assert short["parameters"]["total"] == 494_032_768


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_main_branch_in_the_hub_cache_beats_the_profile(memplan, tmp_path, variable, below):
    repository = tmp_path / below / "models--Qwen--Qwen2.5-0.5B"
    write(repository / "snapshots/abc/config.json", TINY_MODEL)
    write(repository / "snapshots/def/config.json", TINY_MODEL | {"num_hidden_layers": 3})
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    cached = memplan.estimate(*SMALL, env={variable: tmp_path})
    assert cached["parameters"] == memplan.batch([TINY])[0]["parameters"]


def cache_with_revisions(cache):
    """The main branch has two layers, and the tag `deep`, at commit `def`, has three."""
    repository = cache / "models--lab--tiny"
    write(repository / "snapshots/abc/config.json", TINY_MODEL)
    write(repository / "snapshots/def/config.json", TINY_MODEL | {"num_hidden_layers": 3})
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    (repository / "refs/deep").write_text("def")


def parameters_with(memplan, layers):
    return memplan.batch([TINY | {"model": TINY_MODEL | {"num_hidden_layers": layers}}])[0]["parameters"]


@pytest.mark.parametrize(
    ("env", "command"),
    [
        ({"HF_HOME": "$SCRATCH/hf"}, "trl sft"),
        ({"HF_HUB_CACHE": "${SCRATCH}/hf/hub"}, "trl sft"),
        ({"HF_HOME": "/nowhere"}, "HF_HOME=$SCRATCH/hf trl sft"),
        ({}, "trl sft --cache_dir $SCRATCH/hf/hub"),
        ({}, "HF_HUB_CACHE=$SCRATCH/hf/hub HF_HOME=$(pick) trl sft"),
    ],
)
def test_the_job_finds_the_cache_as_huggingface_hub_does(memplan, tmp_path, env, command):
    cache_with_revisions(tmp_path / "hf/hub")
    result = memplan.estimate("--", f"{command} --model_name_or_path lab/tiny", env=env | {"SCRATCH": tmp_path})
    assert result["parameters"] == parameters_with(memplan, 2)


@pytest.mark.parametrize(
    ("recipe", "layers", "verdict"),
    [
        ({"model": "lab/tiny", "model_revision": "main"}, 2, "fits"),
        ({"model": "lab/tiny", "model_revision": "deep"}, 3, "fits"),
        ({"model": "lab/tiny", "model_init_kwargs": {"revision": "def"}}, 3, "fits"),
        ({"base_model": "lab/tiny", "sequence_len": 64, "micro_batch_size": 1, "revision_of_model": "deep"}, 3, "fits"),
        ({"model": "lab/tiny", "model_revision": "deeper"}, 2, "tight"),
    ],
)
def test_a_revision_chooses_the_config(memplan, tmp_path, recipe, layers, verdict):
    cache_with_revisions(tmp_path)
    result = memplan.estimate(write(tmp_path / "job.json", recipe), "--gpu", "A40", env={"HF_HUB_CACHE": tmp_path})
    assert (result["parameters"], result["verdict"]) == (parameters_with(memplan, layers), verdict)


def test_own_profiles_come_first(memplan, tmp_path):
    write(tmp_path / "site/gpus/a40.json", card(name="A40"))
    node = {"format": 1, "kind": "node", "name": "box", "gpu": "A40", "gpus": 1, "host_memory_gib": 64}
    write(tmp_path / "site/box.json", node)
    write(tmp_path / "site/model.json", {"format": 1, "kind": "model", "name": "lab/tiny", "config": TINY_MODEL})
    write(tmp_path / "mine/a40.json", card(name="A40", memory_gib=5))
    job, env = (
        ["--model", "lab/tiny", "--node", "box", "--attn_implementation", "eager"],
        {"MEMPLAN_PATH": tmp_path / "site"},
    )
    assert memplan.estimate(*job, env=env)["gpu"]["capacity"] == 10 * 2**30
    assert memplan.estimate(*job, "--profiles", tmp_path / "mine", env=env)["gpu"]["capacity"] == 5 * 2**30
    assert [gpu["name"] for gpu in listed(memplan, "gpus", env=env)].count("A40") == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": 2}, "lab.json:2: the profile's 'format'"),
        ({"memory_gib": -1}, "lab.json:5: the profile's 'memory_gib'"),
        ({"compute_capability": "ampere"}, "major.minor"),
        ({"alias": []}, "did you mean 'aliases'"),
    ],
)
def test_bad_profile_names_file_line_and_key(memplan, tmp_path, keys, message):
    write(tmp_path / "lab.json", card(**keys))
    assert message in memplan.refusal("list", "gpus", "--profiles", tmp_path)
