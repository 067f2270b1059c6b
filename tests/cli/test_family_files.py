"""A Llama-like family as one JSON file, built in or brought with --profiles."""

import json

import pytest
from harness.predictions import request_of
from harness.rows import ROOT, read_rows
from jobs import TINY, TINY_MODEL

EXAMPLES = ROOT / "examples/profiles"
SEED_OSS = json.loads((EXAMPLES / "seed_oss.json").read_text())
BUILT_IN = sorted((ROOT / "models/families").glob("*.json"))


@pytest.fixture
def bring(memplan, tmp_path):
    """Saves a profile and a job on its family, and returns the arguments that name both."""

    def save(profile, model_type="seed_oss", **config):
        (tmp_path / "profiles").mkdir(exist_ok=True)
        (tmp_path / "profiles/family.json").write_text(json.dumps(profile, indent=1))
        (tmp_path / "job.json").write_text(
            json.dumps(TINY | {"model": TINY_MODEL | {"model_type": model_type, "num_key_value_heads": 1} | config})
        )
        return tmp_path / "job.json", "--profiles", tmp_path / "profiles"

    return save


def test_a_family_that_a_user_brings_meets_its_measured_runs(memplan):
    rows = read_rows(ROOT / "tests/data/seed_oss.jsonl")
    requests = "".join(json.dumps(request_of(row)) + "\n" for row in rows)
    results = map(json.loads, memplan.output("batch", "--profiles", EXAMPLES, input=requests).splitlines())
    peaks = [max(phase["peak_allocated"] for phase in row["measured"]["phases"]) for row in rows]
    assert [result["gpu"]["peak_allocated"] for result in results] == pytest.approx(peaks, rel=0.0025)


def test_without_its_file_the_family_is_refused(memplan, bring):
    message = memplan.refusal("estimate", bring(SEED_OSS, "seed_next")[0])
    assert "'seed_next' (model_type) is not modelled" in message
    assert "--profiles" in message


@pytest.mark.parametrize(("transformers", "verdict"), [("9.1.0", "will_crash"), ("9.2.0", "tight")])
def test_a_family_may_be_newer_than_every_known_release(memplan, bring, transformers, verdict):
    arguments = bring(SEED_OSS | {"first_transformers": "9.2"})
    assert memplan.estimate(*arguments, "--versions.transformers", transformers)["verdict"] == verdict


def test_a_profile_given_as_a_job_is_told_apart(memplan):
    assert "name its folder with --profiles" in memplan.refusal("estimate", EXAMPLES / "seed_oss.json")


def peak(memplan, bring, change, **config):
    job, *profiles = bring(SEED_OSS | change, **config)
    return memplan.estimate(job, *profiles, "--attn_implementation", "sdpa", "--max_length", 512, "--padded=false")[
        "gpu"
    ]["peak_allocated"]


def test_layers_slide_unless_the_config_says_otherwise(memplan, bring):
    def with_rule(layers, **config):
        return peak(memplan, bring, {"sliding": SLIDING | {"layers": layers}}, **config)

    full = {"layer_types": ["full_attention"] * 2}
    assert with_rule("layer_types") == with_rule("all") == with_rule("all", **full)
    assert with_rule("layer_types", **full) == peak(memplan, bring, {}) < with_rule("all")


def test_a_class_may_ignore_the_configs_attention_dropout(memplan, bring):
    def eager(default, given):
        profile = SEED_OSS | {"defaults": SEED_OSS["defaults"] | {"attention_dropout": default}}
        return memplan.estimate(*bring(profile, attention_dropout=given))["gpu"]["peak_allocated"]

    assert eager(None, 0.1) == eager(0, 0) < eager(0, 0.1)


def test_a_refused_key_is_refused_unless_it_is_off(memplan, bring):
    profile = SEED_OSS | {"refused_keys": ["soft_cap"]}
    assert "soft_cap has a value that is not modelled" in memplan.refusal("estimate", *bring(profile, soft_cap=30.0))
    assert memplan.estimate(*bring(profile, soft_cap=0))["verdict"] == "fits"


@pytest.mark.parametrize("path", BUILT_IN, ids=lambda path: path.stem)
def test_a_built_in_file_gives_the_same_sizes_as_a_users_copy_which_is_not_called_measured(memplan, bring, path):
    profile = json.loads(path.read_text())
    assert profile["name"] == path.stem
    job, *profiles = bring(profile, path.stem)
    built_in, brought = memplan.estimate(job), memplan.estimate(job, *profiles)
    assert brought["gpu"] == built_in["gpu"]
    assert "a family from your own profile" in brought["evidence"]["note"]


def test_a_users_file_hides_the_built_in_family(memplan, bring):
    llama = json.loads((ROOT / "models/families/llama.json").read_text())
    job, *profiles = bring(llama | {"qkv_bias": True}, "llama")
    added = memplan.estimate(job, *profiles)["parameters"]["total"] - memplan.estimate(job)["parameters"]["total"]
    assert added == TINY_MODEL["num_hidden_layers"] * (128 + 64 + 64)
    listed = json.loads(memplan.output("list", "families", "--json", *profiles))["families"]
    assert [each for each in listed if each["name"] == "llama"] == [
        {"name": "llama", "evidence": "derived", "built_in": False, "learned": False}
    ]


@pytest.mark.parametrize("key", [key for key in SEED_OSS if key != "source"])
def test_a_missing_key_is_named(memplan, bring, key):
    message = memplan.refusal("estimate", *bring({name: value for name, value in SEED_OSS.items() if name != key}))
    assert f"family.json: the profile's '{key}' is missing" in message


@pytest.mark.parametrize("key", SEED_OSS["defaults"])
def test_a_missing_default_is_named(memplan, bring, key):
    defaults = {name: value for name, value in SEED_OSS["defaults"].items() if name != key}
    assert f"'defaults.{key}' is missing" in memplan.refusal("estimate", *bring(SEED_OSS | {"defaults": defaults}))


SLIDING = {"switch": None, "window": 32, "layers": "all", "always_makes_full_mask": False}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"qk_nrom": "none"}, "'qk_nrom' is unknown; did you mean 'qk_norm'"),
        ({"norm": "rmsnorm"}, "'norm' has 'rmsnorm', which is not one of rms,"),
        ({"first_transformers": 4.5}, "'first_transformers' must be text"),
        ({"first_transformers": "new"}, "'first_transformers' must be a version"),
        ({"sdpa": {"from": "5.0", "before": "4.0"}}, "'sdpa.before' must be later"),
        ({"qkv_bias": {"key": "attention_bias"}}, "'qkv_bias.default' is missing"),
        ({"residual_dropout": 2}, "'residual_dropout' must be from 0 to 1"),
        ({"scales_branches": True}, "'residual_dropout' is not modelled together"),
        (
            {"defaults": SEED_OSS["defaults"] | {"num_attention_heads": 0}},
            "'defaults.num_attention_heads' must be from 1",
        ),
        ({"defaults": SEED_OSS["defaults"] | {"hidden_act": "prelu"}}, "'defaults.hidden_act' is no activation"),
        ({"sliding": SLIDING | {"layers": {"all_but_every": 0}}}, "'sliding.layers.all_but_every' must be from 1"),
        ({"sliding": SLIDING | {"layers": {}}}, "'sliding.layers' must have either"),
        ({"sliding": SLIDING | {"layers": "unrotated"}}, "'unrotated_every' cannot be null"),
        ({"kernels": {"ligr": []}}, "'kernels' has 'ligr', which is not one of liger"),
        ({"kernels": {"liger": ["rope"]}}, "'kernels.liger' has 'rope'"),
        ({"qk_norm": False}, "'qk_norm' has 'false', which is not one of none,"),
        ({"qkv_bias": "use_bias"}, "'qkv_bias' must be true, false, or an object"),
        ({"sliding": False}, "'sliding' must be null or an object"),
        ({"lora_targets": ["qproj"]}, "'lora_targets' has 'qproj', which is not one of q_proj,"),
        ({"quirks": {"slow": True}}, "'quirks' has 'slow'"),
    ],
)
def test_a_bad_value_is_named_with_its_line(memplan, bring, change, problem):
    place, _, message = memplan.refusal("estimate", *bring(SEED_OSS | change)).partition(": the profile's ")
    assert message.startswith(problem)
    assert place.rpartition("family.json:")[2].isdigit()
