#!/usr/bin/env python3
"""Print libmemplan/data/measured.json: for each trait, how many rows of tests/data/measured/ have it and ran.

An answer's `evidence` is `measured` only if all the job's traits are in that file.
"""

from __future__ import annotations

import argparse
import json
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

from harness.predictions import request_of
from harness.rows import ROOT, as_lines, read_rows


def count_traits(build: Path) -> dict[str, Counter[str]]:
    rows = [row for file in ROOT.glob("tests/data/measured/*.jsonl") for row in read_rows(file)]
    requests = as_lines(request_of(row) for row in rows if row["measured"]["outcome"] == "ran")
    listed = subprocess.run([build / "memplan_traits"], input=requests, capture_output=True, text=True, check=True)
    runs: dict[str, Counter[str]] = defaultdict(Counter)
    for line in listed.stdout.splitlines():
        for kind, value in json.loads(line):
            runs[kind][value] += 1
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", type=Path, default=ROOT / "build/release", help="a build folder, with its tests")
    print(json.dumps(count_traits(parser.parse_args().build.resolve()), indent=2, sort_keys=True))


if __name__ == "__main__":
    main()
