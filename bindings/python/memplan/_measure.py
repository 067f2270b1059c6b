"""Measures what a training process really holds."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from ._optional import require

torch = require("torch", "MemplanCallback")

_SAMPLE_SECONDS = 0.02


def process_status(*keys: str) -> int | None:
    """The sum of these sizes in /proc/self/status, where the system has them."""
    try:
        with open("/proc/self/status") as status:
            sizes = [int(line.split()[1]) * 1024 for line in status if line.partition(":")[0] in keys]
    except OSError:
        return None
    return sum(sizes) if sizes else None


class HostMeter:
    """The peak of private memory. The kernel keeps no such peak, so a thread samples it."""

    def __init__(self) -> None:
        self.peak: int | None = None
        self._stopped = threading.Event()
        self._sample()
        # Held weakly, so that the thread also ends after a run that raised.
        arguments = weakref.ref(self), self._stopped
        threading.Thread(target=self._watch, args=arguments, name="memplan-host-meter", daemon=True).start()

    @staticmethod
    def _watch(reference: weakref.ref[HostMeter], stopped: threading.Event) -> None:
        while not stopped.wait(_SAMPLE_SECONDS) and (meter := reference()):
            meter._sample()
            del meter

    def _sample(self) -> None:
        if (private := process_status("RssAnon", "RssShmem")) is not None:
            self.peak = max(self.peak or 0, private)

    def stop(self) -> None:
        self._stopped.set()
        self._sample()


class CardMeter:
    """The allocator's peaks on one card. They are read at each step, since other code may reset them."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self.peak_allocated = self.peak_reserved = 0

    def describe(self) -> dict[str, Any]:
        properties = torch.cuda.get_device_properties(self.device)
        return {"index": self.device.index or 0, "name": properties.name, "total_memory": properties.total_memory}

    def sample(self) -> None:
        stats = torch.cuda.memory_stats(self.device)
        self.peak_allocated = max(self.peak_allocated, stats.get("allocated_bytes.all.peak", 0))
        self.peak_reserved = max(self.peak_reserved, stats.get("reserved_bytes.all.peak", 0))

    def outside_allocator(self) -> int:
        """What is in use on the card and not reserved by this process's allocator. It only grows during a run."""
        free, total = torch.cuda.mem_get_info(self.device)
        return int(total - free - torch.cuda.memory_reserved(self.device))


class BatchMeter:
    """The largest batch that the model is trained on."""

    def __init__(self, model: Any) -> None:
        self.shape: tuple[int, int] | None = None
        self.padded = False
        self._hook = model.register_forward_pre_hook(self._see, with_kwargs=True)

    def _see(self, module: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        tokens: Any = keywords.get("input_ids", positional[0] if positional else None)
        if not module.training or getattr(tokens, "ndim", 0) != 2:
            return
        if self.shape is None or tokens.numel() > self.shape[0] * self.shape[1]:
            self.shape = tuple(tokens.shape)
            mask: Any = keywords.get("attention_mask")
            self.padded = torch.is_tensor(mask) and not bool(mask.cpu().all())  # on the GPU, all() would allocate

    def stop(self) -> None:
        self._hook.remove()
