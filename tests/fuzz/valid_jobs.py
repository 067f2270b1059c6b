#!/usr/bin/env python3
"""Put seeded valid jobs through estimate, plan and explain, and exit 1 if one ends the process or is an internal error.

Jobs that memplan refuses are not counted. A job that falls is printed as a line for BUILD/memplan_jobs.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from job_draws import JobDraws

JOBS_TO_A_PROCESS = 1000


def run_seeds(build: Path, draws: JobDraws, seeds: range, advise_every: int) -> list[str]:
    """The outcome of each seed, up to the first that falls."""
    lines = [json.dumps(draws.line(seed, advised=seed % advise_every == 0)) for seed in seeds]
    done = subprocess.run([build / "memplan_jobs"], input="\n".join(lines), capture_output=True, text=True, check=False)
    outcomes = done.stdout.split()
    if done.returncode == 0:
        return outcomes
    fell = min(len(outcomes), len(lines) - 1)  # a leak is found after the last
    print(f"seed {seeds[fell]} fell with status {done.returncode}:", lines[fell], done.stderr, sep="\n", flush=True)
    return [*outcomes[:fell], "fell"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="a build folder, with its tests")
    parser.add_argument("jobs", type=int, help="how many to answer")
    parser.add_argument("--seed", type=int, default=0, help="the first job's; each next one takes the next")
    parser.add_argument("--advise-every", type=int, default=1, help="plan and explain only one job in so many")
    args = parser.parse_args()
    draws = JobDraws(args.build / "memplan")
    tally: Counter[str] = Counter()
    while (left := args.jobs - tally.total() + tally["refused"]) > 0:
        if tally["refused"] > 3 * args.jobs:
            sys.exit("most of the jobs that are drawn are refused")
        first = args.seed + tally.total()
        tally.update(
            run_seeds(args.build, draws, range(first, first + min(left, JOBS_TO_A_PROCESS)), args.advise_every)
        )
        print(f"seeds {args.seed} to {args.seed + tally.total() - 1}:", dict(tally.most_common()), flush=True)
    return 1 if tally["fell"] else 0


if __name__ == "__main__":
    sys.exit(main())
