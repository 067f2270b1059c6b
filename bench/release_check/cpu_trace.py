"""The tensors that a job makes and frees on the CPU, in order, from PyTorch's profiler, which holds none of them."""

from __future__ import annotations

import functools
import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..harness.rows import Json
from ..harness.tracing import describe
from .like_cuda import KERNEL

PHASE_ENDS = "end of phase: "


class Allocation(NamedTuple):
    time: int
    address: int
    size: int  # negative for a free
    kernel: Any  # the outermost kernel that is running, or None
    where: str


@functools.cache
def is_kernel(name: str) -> bool:
    """Whether the CPU has code of its own for this operator, whose scratch says nothing of a card's."""
    if name == KERNEL or name.startswith(("bitsandbytes::", "c10d::")):
        return True
    if not name.startswith("aten::") or not hasattr(torch.ops.aten, name[6:]):
        return False
    overloads = [
        name + ("" if each == "default" else f".{each}") for each in getattr(torch.ops.aten, name[6:]).overloads()
    ]
    return any(
        torch._C._dispatch_has_kernel(each) and torch._C._dispatch_has_kernel_for_dispatch_key(each, "CPU")
        for each in overloads
    )


def walk(event: Any, ranges: tuple[str, ...], kernel: Any) -> Iterator[Allocation]:
    if event.name == "[memory]":
        fields = event.extra_fields
        lines = [Path(name).name for name in ranges if ".py(" in name and "nn/modules/module.py" not in name]
        where = " @ ".join(filter(None, (*lines[-1:], describe(list(ranges)))))
        yield Allocation(event.start_time_ns, fields.ptr, fields.alloc_size, kernel, where)
    elif event.name.startswith(PHASE_ENDS):
        yield Allocation(event.start_time_ns, 0, 0, None, event.name.removeprefix(PHASE_ENDS))
    kernel = kernel or (event.start_time_ns if is_kernel(event.name) else None)
    for child in event.children:
        yield from walk(child, (*ranges, event.name), kernel)


def mapped_bytes() -> int:
    """Of the tensors that lie in a checkpoint's file, which the allocator knows nothing of."""
    tensors = [value for value in gc.get_objects() if type(value) in (torch.Tensor, torch.nn.Parameter)]
    mapped = [each for each in tensors if each.is_cpu and not each.untyped_storage().resizable()]
    return sum({each.data_ptr(): each.nbytes for each in mapped}.values())


class CpuTrace:
    """Starts recording when made."""

    def __init__(self, python_lines: bool) -> None:
        cpu = [torch.profiler.ProfilerActivity.CPU]
        self.profiler: Any = torch.profiler.profile(activities=cpu, profile_memory=True, with_stack=python_lines)
        self.profiler.start()

    def close(self, phase: str) -> None:
        with torch.profiler.record_function(PHASE_ENDS + phase):
            pass

    def rows(self, file_sizes: set[int]) -> list[Json]:
        """As the rows of a trace from a card, less mapped files and what is a kernel's own."""
        self.profiler.stop()
        roots = self.profiler.profiler.kineto_results.experimental_event_tree()
        own = roots[0].start_tid  # gloo's threads make buffers of their own, and may free ours
        found = (each for root in roots for each in walk(root, (), None) if root.start_tid == own or each.size < 0)
        events = sorted(found, key=lambda event: event.time)
        rows: list[Json] = []
        unnamed = 0
        alive: dict[int, tuple[Allocation, Json]] = {}
        for event in events:
            row = {"address": str(event.address), "bytes": abs(event.size), "stream": 0, "where": event.where}
            if event.size == 0:
                rows.append({**row, "action": "phase"})
                for earlier in rows[unnamed:]:
                    earlier["phase"] = event.where
                unnamed = len(rows)
            elif event.size in file_sizes or "bitsandbytes::dequantize" in event.where:
                continue
            elif event.size > 0:
                rows.append({**row, "action": "alloc"})
                alive[event.address] = (event, rows[-1])
            elif event.address in alive:
                made, made_row = alive.pop(event.address)
                if made.kernel is not None and made.kernel == event.kernel:
                    made_row["action"] = "scratch"
                else:
                    rows.append({**row, "action": "free_requested"})
        return [row for row in rows[:unnamed] if row["action"] != "scratch"]
