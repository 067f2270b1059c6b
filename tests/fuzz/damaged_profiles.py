#!/usr/bin/env python3
"""Damages learned profiles at random, and fails if one gets anything but an answer or a refusal."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FAMILIES = ("qwen2_moe", "nemotron_h", "gemma3n_text", "deepseek_v32", "lfm2", "bloom", "qwen4_text")
EXAMPLES = json.loads((ROOT / "bench/learned_families/roster.json").read_text())["examples"]
ODD = [
    None,
    True,
    0,
    1,
    -1,
    2,
    3,
    7,
    -7,
    2**31,
    2**47,
    -(2**62),
    1e300,
    0.5,
    "",
    "*",
    [],
    {},
    ["unknown"],
    ["size", 0, 9],
]
JOBS = [
    {"trainer": "transformers", "gradient_checkpointing": False, "padded": True},
    {"trainer": "sft", "attn_implementation": "eager", "use_peft": True, "lora_target_modules": "all-linear"},
    {"trainer": "transformers", "gradient_checkpointing": True, "use_liger_kernel": True},
]


def places(tree):
    """Each container with each of its keys."""
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def damage(draw, profile):
    part = draw.choice([profile, profile["ops"], profile["ops"], profile["modules"]])
    everywhere = list(places(part))
    holder, key = draw.choice(everywhere)
    alike = [other[place] for other, place in everywhere if type(other[place]) is type(holder[key])]
    if draw.random() < 0.15:
        del holder[key]
    else:
        holder[key] = json.loads(json.dumps(draw.choice(ODD if draw.random() < 0.4 else alike)))


def outcome(memplan, seed):
    draw = random.Random(seed)
    family = draw.choice(FAMILIES)
    profile = json.loads((ROOT / f"models/learned/{family}.json").read_text())
    damage(draw, profile)
    model = {"model_type": family, "num_hidden_layers": 4} | EXAMPLES.get(family, {})
    job = {"model": model, "gpu": "H200", "gpu_memory": 2**50, "max_length": 100, "per_device_train_batch_size": 2}
    with tempfile.TemporaryDirectory() as profiles, tempfile.NamedTemporaryFile("w", suffix=".json") as request:
        Path(profiles, "family.json").write_text(json.dumps(profile))
        json.dump(job | draw.choice(JOBS), request)
        request.flush()
        command = [memplan, "estimate", request.name, "--profiles", profiles]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    refused = fell = 0
    for seed in range(args.seed, args.seed + args.count):
        done = outcome(args.build / "memplan", seed)
        refused += done.returncode == 2
        if done.returncode not in (0, 2):
            fell += 1
            print(f"seed {seed}: status {done.returncode}: {done.stderr[:600]}")
    print(f"{args.count} damaged profiles: {refused} refused, {fell} fell")
    return int(fell > 0)


if __name__ == "__main__":
    sys.exit(main())
