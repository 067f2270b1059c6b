"""What a script has made and done."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .._trainers import CONFIGS
from .run import Run
from .values import UNKNOWN, Call, Field, Place, Record


@dataclass
class Observed:
    """What a script has done so far."""

    records: list[Record] = field(default_factory=list)
    settings: dict[str, Field] = field(default_factory=dict)
    lengths: list[Field] = field(default_factory=list)  # each max_length given to a tokenizer or a collator
    freezing: Place | None = None  # a write to `requires_grad` while the model has no adapters
    early_upcast: Place | None = None  # a cast of the trainable weights while the model has no adapters
    not_counted: dict[str, Place] = field(default_factory=dict)
    media: dict[str, Place] = field(default_factory=dict)  # the first sign of each of image, video and audio
    datasets: list[Field] = field(default_factory=list)  # the path of each `load_dataset`
    undecoded: dict[str, str] = field(default_factory=dict)  # a message for each loaded file that is not UTF-8
    frameworks: dict[str, Place] = field(default_factory=dict)  # the first import of each that trains without a Trainer
    sign_of_loop: Place | None = None  # an optimizer is made, or `backward` is written
    own_backward: Place | None = None  # the script itself calls `backward`

    def last(self, kind: str) -> Record | None:
        return next((record for record in reversed(self.records) if record.kind == kind), None)

    def may_have_adapters(self) -> bool:
        return any(
            record.get("peft_config") is not None or record.class_name.startswith("AutoPeft") for record in self.records
        )

    def last_arguments(self) -> Record | None:
        return next((record for record in reversed(self.records) if record.class_name in CONFIGS), None)

    def set(self, run: Run, key: str, value: Any, place: Place) -> None:
        """A setting that belongs to no object."""
        self.settings[key] = Field(UNKNOWN if run.doubt_since and key.startswith("env.") else value, place)

    def make(self, run: Run, kind: str, class_name: str, call: Call, *positional_names: str) -> Record:
        record = run.new_record(kind, call, *positional_names, class_name=class_name)
        self.records.append(record)
        return record
