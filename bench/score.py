#!/usr/bin/env python3
"""Score memplan against measured runs, and exit 1 if it misses a bar of docs/contributing/measuring.md.

score.py [ROWS.jsonl ...]                    score today's answers; by default on tests/data/measured/
score.py CASES.jsonl --record FILE           write predictions down before the cases are measured
score.py ROWS.jsonl --predictions FILE       score what was written down
"""

from __future__ import annotations

import argparse
import math
import re
import sys
from pathlib import Path

from harness.judging import ERROR_BARS, SHARE_BARS, Mark, explains, judge
from harness.predictions import Memplan, dig, predict, read_predictions, record_predictions
from harness.rows import PROFILES, ROOT, Json, each_rank, read_rows


def report(bar: str, marks: list[tuple[Mark, str]], worst: int) -> tuple[bool, str]:
    if bar in SHARE_BARS:
        wrong = [name for right, name in marks if not right]
        holds = 100 * (len(marks) - len(wrong)) >= SHARE_BARS[bar] * len(marks)
        line, detail = f"{bar} {len(marks) - len(wrong)}/{len(marks)} right", wrong[:worst]
    else:
        marks = sorted(marks, key=lambda mark: abs(mark[0]))
        got = [abs(marks[math.ceil(share * len(marks)) - 1][0]) for share in (0.5, 0.95, 1)]
        holds = all(value <= limit for value, limit in zip(got, ERROR_BARS[bar], strict=True))
        line = f"{bar} n={len(marks)} " + "/".join(f"{value:.2f}" for value in got) + "%"
        detail = [f"{value:+.2f}% {name}" for value, name in marks[::-1][:worst]]
    heading = f"{'ok   ' if holds else 'SHORT'} {line}  (bar {ERROR_BARS.get(bar) or SHARE_BARS[bar]})"
    print(heading, *detail, sep="\n        ")
    return holds, line


def collect_marks(rows: list[Json], memplan: Memplan, args: argparse.Namespace) -> dict[str, list[tuple[Mark, str]]]:
    marks: dict[str, list[tuple[Mark, str]]] = {bar: [] for bar in args.bars}
    if "explain" in marks:
        marks["explain"] = [(explains(row, memplan.explain(row)), row["id"]) for row in rows if "log" in row]
    rows = [row for row in rows if "log" not in row]
    predictions = read_predictions(args.predictions, rows) if args.predictions else predict(rows, memplan)
    for row, prediction in zip(rows, predictions, strict=True):
        name = f"{row['id']} {dig(prediction, 'error', 'message') or prediction.get('verdict')}"[:160]
        for bar, mark in judge(row, prediction):
            if bar in marks:
                marks[bar].append((mark, name))
    return marks


def bar_names(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in ERROR_BARS and name not in SHARE_BARS]:
        raise argparse.ArgumentTypeError(f"no bar is named {unknown[0]}")
    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(ROOT.glob("tests/data/measured/*.jsonl")))
    parser.add_argument("--memplan", default="memplan", help="the command to score")
    parser.add_argument("--models", type=Path, default=PROFILES, help="a folder of OWNER--NAME.json configs")
    parser.add_argument("--only", type=re.compile, default="", help="score the ids that match")
    parser.add_argument("--skip", type=re.compile, default="^$", help="leave out the ids that match")
    parser.add_argument("--bars", type=bar_names, default=[*ERROR_BARS, *SHARE_BARS], help="such as allocated,host")
    parser.add_argument("--worst", type=int, default=8, help="rows to name under each bar")
    parser.add_argument("--gpu", default="H200", help="the card that unmeasured cases will run on")
    recording = parser.add_mutually_exclusive_group()
    recording.add_argument("--record", type=Path, help="write predictions to this new file, and score nothing")
    recording.add_argument("--predictions", type=Path, help="score the predictions in this file")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    memplan = Memplan(args.memplan, args.models, args.gpu)
    rows = [rank for file in args.files for row in read_rows(file) for rank in each_rank(row)]
    rows = [row for row in rows if args.only.search(row["id"]) and not args.skip.search(row["id"])]
    if args.record:
        record_predictions(args.record, rows, memplan)
        print(f"recorded {len(rows)} predictions in {args.record}")
        return 0
    reports = [report(bar, marks, args.worst) for bar, marks in collect_marks(rows, memplan, args).items() if marks]
    print("; ".join(line for _, line in reports) or "nothing was scored")
    return 0 if reports and all(holds for holds, _ in reports) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError) as error:
        print(f"score.py: {error}", file=sys.stderr)
        sys.exit(2)
