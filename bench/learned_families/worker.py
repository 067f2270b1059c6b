"""Learns each family of the roster in a process of its own, with the libraries that are installed."""

from __future__ import annotations

import copy
import gc
import json
import logging
import multiprocessing
import re
import sys
import warnings
from pathlib import Path

import transformers
from memplan._learn.profile import as_text, learn_family
from memplan._learn.symbols import NotLearnable
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from . import ROOT

ROSTER = json.loads(Path(__file__).with_name("roster.json").read_text())
BUILT_IN, FOR_TESTS = ROOT / "models/learned", ROOT / "tests/data/learned"
COUNTS = ROOT / "tests/data/learned_parameters.json"


def written_by_hand() -> set[str]:
    coded = re.findall(r"(\w+)_family\(\)", (ROOT / "libmemplan/src/families/registry.cpp").read_text())
    return {*coded, *(file.stem for file in (ROOT / "models/families").glob("*.json"))}


def learn(model_type: str) -> tuple[str, int | None]:
    """What came of it, and how many parameters the real model has."""
    path = (FOR_TESTS if model_type in ROSTER["for_tests"] else BUILT_IN) / f"{model_type}.json"
    before = json.loads(path.read_text()) if path.exists() else {}
    try:
        example = ROSTER["examples"].get(model_type, {})
        config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(example))
        if config.model_type != model_type:
            raise NotLearnable(f"another name of {config.model_type}")
        profile, parameters = learn_family(config, example)
    except Exception as error:  # not all defaults make a config
        path.unlink(missing_ok=True)
        return f"{model_type}: {'LOST' if before else 'left out'}: {' '.join(str(error).split())[:200]}", None
    # A family that had no profile came with this release.
    first = before.get("first_transformers", transformers.__version__.rpartition(".")[0])
    path.write_text(as_text({"format": profile.pop("format"), "first_transformers": first, **profile}))
    return f"{model_type}: learned", parameters


def main() -> int:
    logging.disable()
    warnings.simplefilter("ignore")
    everything = sorted(
        {*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES} - written_by_hand() - {*ROSTER["left_out"]}
        | {*ROSTER["also"], *ROSTER["for_tests"]}
    )
    learn_family(
        transformers.AutoConfig.for_model("llama", num_hidden_layers=2), {}
    )  # so that the forks import nothing
    gc.freeze()
    lost, model_types = False, sys.argv[1:] or everything
    counts = json.loads(COUNTS.read_text()) if COUNTS.exists() else {}
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        for model_type, (line, parameters) in zip(model_types, pool.imap(learn, model_types), strict=True):
            print(line, flush=True)
            lost = lost or ": LOST" in line
            counts[model_type] = parameters
    COUNTS.write_text(json.dumps({name: count for name, count in sorted(counts.items()) if count}, indent=0) + "\n")
    return int(lost)


if __name__ == "__main__":
    sys.exit(main())
