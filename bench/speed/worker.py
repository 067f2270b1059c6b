"""Times the native command from outside. Linux only: it reads another process's clock and /proc."""

from __future__ import annotations

import ctypes
import json
import os
import re
import resource
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.rows import Json


class NoResultError(ValueError):
    pass


class Worker:
    """A running `memplan batch`."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._pid, self._input, self._output = process.pid, process.stdin, process.stdout
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error))
        self._clock = clock.value

    def answer(self, requests: Iterable[Json], count: int) -> None:
        """Sends `count` requests, and waits for their results."""

        def send() -> None:
            self._input.writelines(json.dumps(request).encode() + b"\n" for request in requests)
            self._input.flush()

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        for _ in range(count):
            if b'"verdict"' not in (line := self._output.readline()):
                raise NoResultError(f"memplan gave no result: {line[:300]!r}")
        sender.join()

    def cpu_seconds(self, request: Json, count: int) -> float:
        """For one request, as the mean of `count`."""
        start = time.clock_gettime(self._clock)
        self.answer([request] * count, count)
        return (time.clock_gettime(self._clock) - start) / count

    def peak_bytes(self) -> int:
        # getrusage would count what the process held before exec, which is this interpreter.
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self._pid}/status").read_text())
        if not found:
            raise OSError("/proc does not give the peak of resident memory")
        return int(found[1]) * 1024


@contextmanager
def start_worker(command: str, threads: int = 1) -> Iterator[Worker]:
    arguments = [command, "batch", "--jobs", str(threads)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Worker(process)
        finally:
            process.kill()


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def estimate_costs(command: str, *requests: Json) -> list[Cost]:
    """The CPU time of each estimate in a warm worker of its own, JSON in and out included, and that process's memory.

    They take turns, so that a change in the machine's load falls on all alike. Load only adds, so the best turn counts.
    """
    with ExitStack() as stack:
        jobs = [(stack.enter_context(start_worker(command)), request) for request in requests]
        counts = [max(round(0.05 / worker.cpu_seconds(request, 3)), 1) for worker, request in jobs]
        turns = [
            [worker.cpu_seconds(request, count) for (worker, request), count in zip(jobs, counts, strict=True)]
            for _ in range(21)
        ]
        best = map(min, zip(*turns, strict=True))
        return [Cost(seconds, worker.peak_bytes()) for seconds, (worker, _) in zip(best, jobs, strict=True)]


def estimate_cost(command: str, request: Json) -> Cost:
    return estimate_costs(command, request)[0]


def first_cost(command: str, request: Json) -> Cost | None:
    """Of one turn in a new worker, for a job too slow to repeat. None if it is refused."""
    with start_worker(command) as worker:
        try:
            return Cost(worker.cpu_seconds(request, 1), worker.peak_bytes())
        except NoResultError:
            return None


def command_seconds(arguments: list[str], repeats: int, status: int = 0) -> tuple[float, float]:
    """The least CPU time and wall time of a whole process."""

    def children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    cpu, wall = [], []
    for _ in range(repeats):
        cpu_before, wall_before = children(), time.perf_counter()
        if (ended := subprocess.run(arguments, stdout=subprocess.DEVNULL, check=False).returncode) != status:
            raise subprocess.CalledProcessError(ended, arguments)
        wall.append(time.perf_counter() - wall_before)
        cpu.append(children() - cpu_before)
    return min(cpu), min(wall)
