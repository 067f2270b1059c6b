"""A user's folder, and ways to read the answers for the jobs in it."""

import json
import shlex

from jobs import TINY_MODEL

FSDP = """\
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config: {fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP, fsdp_offload_params: true}
gpu_ids: all
mixed_precision: bf16
num_processes: 4
"""
RECIPE = "output_dir: out\nmax_length: 64\nper_device_train_batch_size: 2\npacking: false\n"


class Folder:
    """A user's folder with a model, an accelerate config and a recipe."""

    def __init__(self, memplan, path):
        self.memplan, self.path = memplan, path
        self.write("config.json", json.dumps(TINY_MODEL))
        self.write("fsdp.yaml", FSDP)
        self.write("sft.yaml", RECIPE)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)
        return self.path / name

    def estimate(self, words, vouch=True, **options):
        vouched = ["--script_follows_options", "true"] if vouch else []
        return self.memplan.estimate("config.json", *vouched, *shlex.split(words), cwd=self.path, **options)

    def refusal(self, words, **options):
        return self.memplan.refusal("check", "config.json", *shlex.split(words), cwd=self.path, **options)


def given(result):
    return {row["key"]: row["value"] for row in result["given"]}


def sizes(result):
    return result["gpu"], result["host"], result["ranks"]


def warned(result, id):
    return " ".join(finding["message"] for finding in result["findings"] if finding["id"] == id)


def ranks(result):
    return sum(row["count"] for row in result["ranks"])


def with_smi(folder, body):
    folder.write("bin/nvidia-smi", f"#!/bin/sh\n{body}\n").chmod(0o755)
    return {"PATH": folder.path / "bin"}
