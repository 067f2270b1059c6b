"""Ops that allocate alike are still told apart."""

import csv
import json
import subprocess
from collections import Counter

import pytest
from jobs import TINY, TINY_MODEL


def ops(build, request):
    command = [build / "memplan_events", "--ops"]
    listed = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, check=True)
    return list(csv.DictReader(listed.stdout.splitlines()))


@pytest.mark.parametrize("activation", ["silu", "mish", "relu", "tanh", "sigmoid"])
def test_an_activation_keeps_its_name_in_both_passes(build, activation):
    rows = ops(build, TINY | {"model": TINY_MODEL | {"hidden_act": activation}, "per_device_train_batch_size": 2})
    found = Counter((row["pass"], row["op"], row["shapes"]) for row in rows if row["scope"] == "model.layers.1.mlp")
    assert found == {
        ("forward", activation, "2x64x256"): 3,
        ("forward", "mul", "2x64x256 2x64x256"): 3,
        ("backward", activation, "2x64x256"): 3,
        ("backward", "mul", "2x64x256"): 3,
    }


def test_a_checkpoint_recomputes_its_ops_in_the_backward_phase(build):
    rows = ops(build, TINY | {"gradient_checkpointing": True})
    phases = Counter(row["phase"] for row in rows if (row["pass"], row["op"]) == ("forward", "silu"))
    assert phases == {"forward": 6, "backward": 6}
