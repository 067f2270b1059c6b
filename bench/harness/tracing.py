"""Records every event of the CUDA allocator, with the Python line and the operator behind each allocation."""

from __future__ import annotations

import gzip
import sys
from pathlib import Path
from typing import Any

import torch

from .rows import Json

ENGINE_PREFIX = "autograd::engine::evaluate_function: "
BARE_ALLOCATIONS = ("aten::empty", "aten::empty_like", "aten::empty_strided", "aten::resize_", "aten::new_empty")


def allocator_events() -> list[Json]:
    snapshot: Any = torch.cuda.memory._snapshot
    return list(snapshot()["device_traces"][0])


def start_profiler() -> None:
    """The legacy profiler holds no tensor and loads no CUDA library, so it leaves the card's memory as it is."""
    profiler: Any = torch._C._profiler
    shapes, memory, stacks, flops, modules = False, True, False, False, False
    settings = (profiler.ProfilerState.CPU, shapes, memory, stacks, flops, modules, profiler._ExperimentalConfig())
    torch.autograd._enable_profiler_legacy(profiler.ProfilerConfig(*settings))


def describe(ranges: list[str]) -> str:
    """The running autograd node, then the outermost and innermost operators within it."""
    node = max((depth for depth, name in enumerate(ranges) if name.startswith(ENGINE_PREFIX)), default=None)
    operators = [name for name in ranges[node:] if "::" in name and not name.startswith(ENGINE_PREFIX)]
    inner = [name for name in operators[1:] if name not in BARE_ALLOCATIONS]
    names = [] if node is None else [ranges[node].removeprefix(ENGINE_PREFIX)]
    return sys.intern(" > ".join(names + operators[:1] + inner[-1:]).replace(",", ";"))


def stop_profiler() -> list[str]:
    """What was running at each allocation on the card since the profiler started, in order."""
    threads: Any = torch.autograd._disable_profiler_legacy()
    origin = next(event for events in threads for event in events)
    found: list[tuple[float, str]] = []
    for events in threads:
        ranges: dict[int, str] = {}
        for event in events:
            kind = event.kind()
            if kind == "push":
                ranges[event.handle()] = event.name()
            elif kind == "pop":
                ranges.pop(event.handle(), None)
            elif kind == "memory_alloc" and event.cuda_memory_usage() > 0:
                found.append((origin.cpu_elapsed_us(event), describe(list(ranges.values()))))
    return [name for _, name in sorted(found, key=lambda item: item[0])]


def python_lines(event: Json) -> str:
    frames = [frame for frame in event.get("frames", []) if "nn/modules/module.py" not in frame["filename"]]
    return " < ".join(f"{Path(frame['filename']).name}:{frame['line']}:{frame['name']}" for frame in frames[:3])


class Tracer:
    """Starts recording when made. Loading gets no operator names: its threads are hidden from the profiler."""

    def __init__(self) -> None:
        self.phases: list[tuple[str, int, list[str]]] = []
        torch.cuda.memory._record_memory_history(context="alloc", stacks="python", max_entries=4_000_000)

    def close(self, phase: str) -> None:
        operators = stop_profiler() if self.phases else []
        self.phases.append((phase, len(allocator_events()), operators))
        start_profiler()

    def write(self, path: Path) -> None:
        stop_profiler()
        events = allocator_events()
        streams = {0: 0}
        made_by: dict[int, str] = {}
        start = 0
        with gzip.open(path, "wt") as file:
            file.write("phase,action,address,bytes,stream,where\n")
            for phase, end, operators in self.phases:
                inside = [event for event in events[start:end] if event["action"] != "snapshot"]
                matched = len(operators) == sum(event["action"] == "alloc" for event in inside)
                names = iter(operators if matched else [])  # no name is better than a wrong one
                for event in inside:
                    action, address = event["action"], event.get("addr", 0)
                    if action == "alloc":
                        made_by[address] = next(names, "")
                    operator = "" if action.startswith("segment") else made_by.get(address, "")
                    where = " @ ".join(filter(None, (python_lines(event), operator)))
                    stream = streams.setdefault(event["stream"], len(streams))
                    file.write(f"{phase},{action},{address:x},{event['size']},{stream},{where}\n")
                start = end
