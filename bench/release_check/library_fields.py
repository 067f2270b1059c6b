"""Every field of the libraries' configs with its default, and every option of accelerate's launcher."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import tempfile
from typing import Any

import peft
import transformers
import trl
from accelerate.commands.config.config_args import ClusterConfig
from accelerate.commands.launch import launch_command_parser

from ..harness.dialects import TRL_PREFIXES, trl_classes
from ..harness.rows import Json


def plain(value: Any) -> Any:
    """The value as a config file would hold it; None for an object that no file can."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value if isinstance(value, str | int | float) else None


def defaults_of(config: Any) -> Json:
    """As the constructor leaves them, since some depend on other fields and on versions."""
    return {field.name: plain(getattr(config, field.name, None)) for field in dataclasses.fields(config) if field.init}


def library_fields() -> Json:
    with tempfile.TemporaryDirectory() as output:
        trainers = {"transformers": transformers.TrainingArguments}
        for trainer in TRL_PREFIXES:
            with contextlib.suppress(AttributeError, RuntimeError):  # TRL lacks it, or its jobs say why it fails
                trainers[trainer] = trl_classes(trainer)[0]
        arguments = {trainer: defaults_of(config(output_dir=output)) for trainer, config in trainers.items()}
    return {
        "arguments": arguments,
        "model_config": defaults_of(trl.ModelConfig()),
        "lora_config": defaults_of(peft.LoraConfig()),
        "accelerate_config": [field.name for field in dataclasses.fields(ClusterConfig)],
        "launcher_options": {
            action.option_strings[-1]: action.nargs != 0
            for action in launch_command_parser()._actions
            if action.option_strings and action.dest != "help"
        },
    }
