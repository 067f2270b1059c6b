"""Pieces of training scripts, for the tests of their reader."""

import textwrap

from memplan import _api, _request
from samples import messages

IMPORTS = """import argparse, os, torch, transformers
from dataclasses import dataclass, field
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, HfArgumentParser, Trainer, TrainingArguments
from peft import LoraConfig, TaskType, get_peft_model, prepare_model_for_kbit_training
from trl import DPOConfig, DPOTrainer, ModelConfig, SFTConfig, SFTTrainer, TrlParser, get_peft_config
NAME = "Qwen/Qwen2.5-0.5B"
"""
FIRST_LINE = IMPORTS.count("\n") + 1
LOAD = "import copy, dataclasses, peft\nmodel = AutoModelForCausalLM.from_pretrained(NAME)\n"
ADAPT = "model = get_peft_model(model, LoraConfig())\n"
ARGUMENTS = "args = SFTConfig(max_length=64, per_device_train_batch_size=1)\n"
TRAIN = "\ntrainer = SFTTrainer(model, args=args)\ntrainer.train()\n"


def script_writer(tmp_path):
    def write(body, name="train.py"):
        (tmp_path / name).write_text(IMPORTS + textwrap.dedent(body).lstrip("\n"))
        return tmp_path / name

    return write


def launched(path, words, before=None):
    """As the reader of launch commands hands a script over."""
    request = _request.build_request([before], {})
    request.add_script(bytes(path), words.split())
    return _api.estimate_request(request)


def unresolved(result):
    return messages(result, "script-unresolved")
