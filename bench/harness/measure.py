"""Measure a file of cases on one GPU, each in a process of its own.

    python -m bench.harness.measure CASES RESULTS

Rows are appended to RESULTS, and a case that already has a row there is skipped. See docs/contributing/measuring.md.
"""

from __future__ import annotations

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .keys import check_keys
from .process import Worker, worker_environment
from .rows import PROFILES, Json, as_lines, each_rank, first_import, measured_config, processes_of, read_rows

DEFAULT_HINTS = {"need_gib": 20, "need_host_gib": 4}
SAMPLE_SECONDS = 0.02
BUILD_CPU_ADAM = "from deepspeed.ops.op_builder import CPUAdamBuilder; CPUAdamBuilder().load()"


def need(case: Json, hint: str) -> float:
    return float(case.get(hint, DEFAULT_HINTS[hint]))


def needs_cpu_adam(case: Json) -> bool:
    config = case["job"].get("deepspeed", {})  # ms-swift names one of its own
    return (
        "offload" in config if isinstance(config, str) else "offload_optimizer" in config.get("zero_optimization", {})
    )


def was_crowded(case: Json, measured: Json) -> bool:
    """Whether the card ran short, which says nothing of a job that shared it and had no limit of its own."""
    ran_short = measured["outcome"] == "out_of_memory" or measured.get("allocator_retries", 0) > 0
    return ran_short and "allocator_limit" not in case and not case.get("real_ranks")


class Campaign:
    """Shares the card among cases while their hints fit, and keeps spare workers importing meanwhile."""

    def __init__(self, cases: list[Json], args: argparse.Namespace, work: Path) -> None:
        self.waiting, self.args, self.work = cases, args, work
        self.spare: list[Worker] = []
        self.busy: list[Worker] = []
        self.compiler: subprocess.Popen[bytes] | None = None
        if any(map(needs_cpu_adam, cases)):  # once, into PyTorch's cache of extensions
            self.compiler = subprocess.Popen([sys.executable, "-c", BUILD_CPU_ADAM], env=worker_environment(work))

    def startable(self) -> list[Json]:
        compiling = self.compiler is not None and self.compiler.poll() is None
        return [case for case in self.waiting if not (compiling and needs_cpu_adam(case))]

    def waiting_ranks(self) -> list[Json]:
        """The rest of a job of real ranks whose first has started. They come before any other."""
        ranks = [case for case in self.waiting if case.get("real_ranks")]
        return list(itertools.takewhile(lambda case: case["rank"] > 0, ranks))

    def fits(self, case: Json) -> bool:
        if self.waiting_ranks():
            return case in self.waiting_ranks()
        ranks = processes_of(case) if case.get("real_ranks") else 1
        cases = [*[case] * ranks, *(worker.case for worker in self.busy)]
        return not self.busy or (
            len(cases) <= self.args.parallel
            and sum(need(each, "need_gib") for each in cases) <= self.args.card_gib
            and sum(need(each, "need_host_gib") for each in cases) <= self.args.host_gib
        )

    def add_spare(self) -> None:
        coming = [first_import(case) for case in (self.waiting_ranks() + self.startable())[: self.args.spare]]
        for library in dict.fromkeys(coming):
            if coming.count(library) > sum(worker.first_import == library for worker in self.spare):
                self.spare.append(Worker(self.args.models, self.args.traces, self.work, library))

    def start_next(self) -> None:
        ready = {worker.first_import: worker for worker in self.spare if worker.can_start()}
        case = next((case for case in self.startable() if first_import(case) in ready and self.fits(case)), None)
        if case:
            worker = ready[first_import(case)]
            self.waiting.remove(case)
            self.spare.remove(worker)
            self.busy.append(worker)
            worker.start(case)

    def finish(self, worker: Worker) -> None:
        case, measured = worker.case, worker.measured()
        outcome = measured["outcome"]
        if outcome != "ran":
            (self.args.traces / f"{case['id']}.log").write_text(worker.log())
        if was_crowded(case, measured) and need(case, "need_gib") < self.args.card_gib:
            outcome = "crowded out; it will run again, alone"
            self.waiting.append({**case, "need_gib": self.args.card_gib})
        elif outcome not in ("killed", "invalid"):
            row = {key: value for key, value in case.items() if key not in DEFAULT_HINTS}
            with self.args.results.open("a") as results:
                results.write(as_lines([{**row, "measured": measured}]))
        reason = " ".join(measured.get("error", "").split())[:160]
        print(f"{case['id']} {time.time() - worker.started:.0f}s {outcome} {reason}".rstrip(), flush=True)
        self.busy.remove(worker)
        worker.discard()

    def run(self) -> None:
        deadline = time.time() + self.args.seconds
        try:
            while (self.waiting or self.busy) and time.time() < deadline:
                self.add_spare()
                self.start_next()
                for worker in [worker for worker in self.busy if not worker.sample()]:
                    self.finish(worker)
                time.sleep(SAMPLE_SECONDS)
        finally:
            for worker in self.spare + self.busy:
                worker.discard()
            if self.compiler:
                self.compiler.kill()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--models", type=Path, default=PROFILES, help="a folder of OWNER--NAME.json configs")
    parser.add_argument("--traces", type=Path, default=Path(), help="where traces and failed jobs' logs go")
    parser.add_argument("--work", type=Path, help="keep checkpoints and compiled Python here, for the next run")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--parallel", type=int, default=10, help="jobs that run at once")
    parser.add_argument("--spare", type=int, default=7, help="workers that import ahead of their job")
    parser.add_argument("--card-gib", type=float, default=77, help="card memory that the jobs may share")
    parser.add_argument("--host-gib", type=float, default=105, help="host memory that the jobs may share")
    return parser.parse_args()


def unmeasured(args: argparse.Namespace) -> list[Json]:
    done = {row["id"] for row in read_rows(args.results)} if args.results.exists() else set()
    return [rank for case in read_rows(args.cases) for rank in each_rank(case) if rank["id"] not in done]


def main() -> None:
    args = parse_arguments()
    cases = unmeasured(args)
    for case in cases:
        try:
            if "command" not in case:
                check_keys(case["job"])
            measured_config(case, args.models)
        except (ValueError, FileNotFoundError) as error:
            sys.exit(f"{args.cases}: {case['id']}: {error}")
    args.traces.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        work = args.work or Path(temporary)
        work.mkdir(parents=True, exist_ok=True)
        Campaign(cases, args, work.resolve()).run()
    if left := unmeasured(args):
        sys.exit(f"{len(left)} not measured: {' '.join(case['id'] for case in left)}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"measure: {error}")
