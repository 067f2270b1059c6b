"""Starts a worker and samples its resident memory from outside."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from .rows import ROOT, Json

SAMPLE_SLACK_SECONDS = 0.03


class Sample(NamedTuple):
    time: float
    private: int
    mapped: int


def worker_environment(work: Path) -> dict[str, str]:
    environment = dict(os.environ, HF_HUB_OFFLINE="1", USE_HUB_KERNELS="NO", OMP_NUM_THREADS="4")
    environment["PYTHONPYCACHEPREFIX"] = str(work / "pyc")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(ROOT / "bench"), os.environ.get("PYTHONPATH"))))
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def peaks_by_name(phases: list[Json]) -> list[Json]:
    """Each phase of a long run once, with the highest of its figures."""
    merged: dict[str, Json] = {}
    for phase in phases:
        kept = merged.setdefault(phase["phase"], phase)
        kept.update({key: max(kept[key] or 0, value or 0) for key, value in phase.items() if key != "phase"})
    return list(merged.values())


class Worker:
    def __init__(self, models: Path, traces: Path, work: Path, first_import: str) -> None:
        self.first_import = first_import
        self.scratch = Path(tempfile.mkdtemp(dir=work))
        self.samples: list[Sample] = []
        self.case: Json = {}
        self.started = 0.0
        command = [sys.executable, "-m", "harness.worker", str(models), str(traces), str(self.scratch)]
        command += [first_import] if first_import else []
        with (self.scratch / "log").open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=worker_environment(work)
            )

    def log(self) -> str:
        return (self.scratch / "log").read_text(errors="replace")

    def can_start(self) -> bool:
        """True too of a worker that died while importing: its case then fails, with the log to say why."""
        return self.process.poll() is not None or "ready\n" in self.log()

    def start(self, case: Json) -> None:
        self.case, self.started = case, time.time()
        if self.process.poll() is None and self.process.stdin:
            self.process.stdin.write(json.dumps(case).encode() + b"\n")
            self.process.stdin.close()

    def sample(self) -> bool:
        """Whether it is still running."""
        if self.process.poll() is not None:
            return False
        trainer = self.scratch / "pid"  # a real command trains in a process of its own
        try:
            pid = trainer.read_text() if trainer.exists() else self.process.pid
            lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        except OSError:  # that one has ended
            return True
        rss = {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines if line.startswith("Rss")}
        if "RssAnon" in rss:
            self.samples.append(Sample(time.time(), rss["RssAnon"] + rss["RssShmem"], rss["RssFile"]))
        return True

    def measured(self) -> Json:
        path = self.scratch / "result"
        measured: Json = json.loads(path.read_text()) if path.exists() else {"outcome": "killed", "phases": []}
        begun = self.started
        for phase in measured["phases"]:
            ended = phase.pop("ended")
            inside = [s for s in self.samples if begun - SAMPLE_SLACK_SECONDS <= s.time <= ended + SAMPLE_SLACK_SECONDS]
            phase["host_private_peak"] = max((sample.private for sample in inside), default=None)
            phase["host_mapped_peak"] = max((sample.mapped for sample in inside), default=None)
            begun = ended
        if "lengths" in self.case:
            measured["phases"] = peaks_by_name(measured["phases"])
        return measured

    def discard(self) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)
