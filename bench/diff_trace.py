#!/usr/bin/env python3
"""Compare the allocations that memplan predicts for a measured job with its recorded trace, phase by phase.

In a hunk, '-' is only recorded and '+' is only predicted. An event reads 'A' (allocation) or 'F' (free) and its bytes,
then its stream if that is not the default, and '#n': the allocation that it is or ends. 'diff' is the predicted minus
the recorded live bytes, small tensors included.
"""

from __future__ import annotations

import argparse
import csv
import gzip
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from harness.events import Event, Stage, differences, next_stage, predicted_stages, read_stages, with_frees_sorted
from harness.predictions import request_of
from harness.rows import PROFILES, ROOT, Json

MIB = 2**20
LEAST_BYTES = 64 * 1024  # the walk leaves out most smaller tensors


def recorded_stages(row: Json, traces: Path) -> list[Stage]:
    """Every measured phase with its peaks, and with its events if the job was traced."""
    path = traces / f"{row['id']}.csv.gz"
    traced: dict[str, Stage] = {}
    if path.exists():
        with gzip.open(path, "rt") as file:
            traced = {stage.name: stage for stage in read_stages(csv.DictReader(file))}
    stages: list[Stage] = []
    for measured in row["measured"]["phases"]:
        stage = next_stage(stages, measured["phase"])
        stage.peak_allocated, stage.peak_reserved = measured["peak_allocated"], measured["peak_reserved"]
        stage.events = traced[stage.name].events if stage.name in traced else []
        stages.append(stage)
    return stages


def shown_events(stage: Stage, args: argparse.Namespace) -> list[Event]:
    return [e for e in stage.events if e.size >= args.min_bytes and (args.streams or e.action != "R")]


def count_unmatched(recorded: Stage, predicted: Stage) -> int:
    """How many allocations and frees only one of the two has."""
    sizable = ([e for e in s.events if e.size >= LEAST_BYTES and e.action != "R"] for s in (recorded, predicted))
    keys = [[(e.action, e.size) for e in with_frees_sorted(events)] for events in sizable]
    return sum(b - a + d - c for a, b, c, d in differences(*keys))


def hunks(recorded: Stage, predicted: Stage, args: argparse.Namespace) -> list[list[str]]:
    old, new = (with_frees_sorted(shown_events(stage, args)) for stage in (recorded, predicted))
    keys = [[(e.action, e.size, args.streams and e.stream) for e in events] for events in (old, new)]
    ranges = differences(*keys)

    def common(start: int, end: int, shift: int) -> Iterator[str]:
        for i in range(start, end):
            yield f"  {old[i]}  = {new[i + shift].label.partition(' [')[0]}"

    found: list[list[str]] = []
    printed = -1
    for index, (a, b, c, d) in enumerate(ranges):
        if a - args.context > printed or not found:
            found.append([f"@@ {recorded.name}, event {a} of {len(old)}"])
        found[-1] += common(max(a - args.context, printed, 0), a, c - a)
        found[-1] += [f"- {event}" for event in old[a:b]] + [f"+ {event}" for event in new[c:d]]
        # The next common event is the first point at which both sides stand at the same place again.
        gap = new[d].live - old[b].live if b < len(old) else predicted.live_after - recorded.live_after
        found[-1][-1] += f"  (diff {gap / MIB:+.2f} MiB)"
        printed = min(b + args.context, ranges[index + 1][0] if index + 1 < len(ranges) else len(old))
        found[-1] += common(b, printed, d - b)
    return found


def print_peaks(pairs: list[tuple[Stage, Stage]], counts: dict[str, int]) -> None:
    def side_by_side(recorded: int, predicted: int) -> str:
        error = f"{100 * (predicted / recorded - 1):+.2f}%" if recorded else ""
        return f"{recorded / MIB:>10.1f}{predicted / MIB:>10.1f}{error:>9}"

    print(f"{'MiB':<14}{'allocated':>10}{'predicted':>10}{'reserved':>19}{'predicted':>10}{'end diff':>19}  hunks")
    for old, new in pairs:
        line = f"{old.name:<14}" + side_by_side(old.peak_allocated, new.peak_allocated)
        line += side_by_side(old.peak_reserved, new.peak_reserved)
        if old.name in counts:
            line += f"{(new.live_after - old.live_after) / MIB:>+10.2f}{counts[old.name]:>7}"
        print(line)


def is_selected(stage: Stage, args: argparse.Namespace) -> bool:
    return args.step in (None, stage.step) and args.phase in (None, stage.phase)


def show(stages: list[Stage], args: argparse.Namespace) -> None:
    for stage in stages:
        if is_selected(stage, args):
            print(f"@@ {stage.name}, from {stage.live_before / MIB:.1f} MiB")
            for event in shown_events(stage, args):
                print(f"{event.live / MIB:8.1f} {event}")


def compare(recorded: list[Stage], predicted: list[Stage], args: argparse.Namespace) -> None:
    by_name = {stage.name: stage for stage in predicted}
    # The walk may stop a step early, so what follows training is matched by its phase alone.
    after_training = {stage.phase: stage for stage in predicted if stage.phase in ("evaluate", "save")}
    pairs = [(old, new) for old in recorded if (new := after_training.get(old.phase) or by_name.get(old.name))]
    traced = any(stage.events for stage in recorded)
    found = {old.name: hunks(old, new, args) for old, new in pairs if traced and is_selected(old, args)}
    every = [hunk for stage in found.values() for hunk in stage]
    for hunk in every[: args.max_hunks]:
        print(*hunk[: args.max_lines], sep="\n")
        if len(hunk) > args.max_lines:
            print(f"... {len(hunk) - args.max_lines} more lines")
    if len(every) > args.max_hunks:
        print(f"... {len(every) - args.max_hunks} more hunks")
    print_peaks(pairs, {name: len(stage) for name, stage in found.items()})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("id", help="a measured row; one without a trace gets the table of peaks alone")
    parser.add_argument("--cases", type=Path, help="the rows; by default, every .jsonl file under tests/data")
    parser.add_argument("--traces", type=Path, default=ROOT / "tests/data/traces")
    parser.add_argument("--models", type=Path, default=PROFILES, help="profiles or configs, as OWNER--NAME.json")
    parser.add_argument("--tool", type=Path, default=ROOT / "build/release/memplan_events")
    parser.add_argument("--step", type=int, help="only this optimizer step, from 1; 0 is load and prepare")
    parser.add_argument("--phase", help="only this phase")
    parser.add_argument("--min-bytes", type=int, default=LEAST_BYTES, help="leave out smaller tensors")
    parser.add_argument("--context", type=int, default=2, help="common events around a difference")
    parser.add_argument("--max-hunks", type=int, default=8)
    parser.add_argument("--max-lines", type=int, default=60, help="of one hunk")
    parser.add_argument("--streams", action="store_true", help="compare streams too, and when a waiting free ends (R)")
    parser.add_argument("--show", action="store_true", help="list the recorded events, each with the live MiB")
    parser.add_argument("--show-predicted", action="store_true", help="list the predicted events likewise")
    parser.add_argument("--request", action="store_true", help="print the request")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    files = [args.cases] if args.cases else sorted((ROOT / "tests/data").rglob("*.jsonl"))
    rows = (json.loads(line) for file in files for line in file.read_text().splitlines() if args.id in line)
    row = next((row for row in rows if row.get("id") == args.id and "job" in row), None)
    if row is None:
        sys.exit(f"no measured row has the id {args.id}")
    if args.show:
        show(recorded_stages(row, args.traces), args)
    elif args.request:
        print(json.dumps(request_of(row, args.models)))
    elif args.show_predicted:
        show(predicted_stages(request_of(row, args.models), args.tool), args)
    else:
        compare(recorded_stages(row, args.traces), predicted_stages(request_of(row, args.models), args.tool), args)


if __name__ == "__main__":
    try:
        main()
    except BrokenPipeError:  # the reader, such as head, has had enough
        sys.stderr.close()
    except OSError as error:
        sys.exit(str(error))
