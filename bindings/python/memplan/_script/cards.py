"""What a script learns when it asks about its card.

The card is named only after the script is read. Scripts ask whether it is older than Ampere, so one that asks is read
once for each answer.
"""

from __future__ import annotations

from typing import Any

from .run import Run
from .values import UNKNOWN, Between, Call, Field, Record, Symbol

# On an older card these may still say yes, since torch counts emulation from 2.3 on.
_COUNTING_EMULATION = ("torch.cuda.is_bf16_supported", "is_torch_bf16_gpu_available", "is_bf16_available")
_OTHER_DEVICES = (
    *("torch.xpu.is_available", "torch.mps.is_available", "torch.backends.mps.is_available", "torch.npu.is_available"),
    *(f"is_{kind}_available" for device in ("xpu", "npu", "mps") for kind in (device, f"torch_{device}")),
)


class Card:
    def __init__(self, before_ampere: bool) -> None:
        self._before_ampere = before_ampere
        self.was_asked = False

    def call(self, run: Run, callee: Symbol, call: Call) -> Any:
        names = {callee.path, callee.name}
        major, minor = Between(1, 7) if self._before_ampere else Between(8, 99), Between(0, 9)
        if names.intersection(_OTHER_DEVICES):
            return False
        if callee.path == "torch.cuda.get_device_capability":
            answer: Any = [major, minor]
        elif callee.path == "torch.cuda.get_device_properties":
            answer = Record("instance", call.place, run.clock, {"major": Field(major, call.place)})
        elif callee.path.startswith("unsloth.") and callee.name in ("is_bfloat16_supported", "is_bf16_supported"):
            answer = not self._before_ampere
        elif names.intersection(_COUNTING_EMULATION):
            emulation = call.named("including_emulation").get("including_emulation")
            answer = True if not self._before_ampere else False if emulation and emulation.value is False else UNKNOWN
        else:
            return UNKNOWN
        self.was_asked = True
        return answer
