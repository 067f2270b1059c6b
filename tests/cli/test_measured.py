"""memplan against real runs: every bar of docs/measuring.md."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "rows", ["measured/*.jsonl", "field/published.jsonl", "field/reports.jsonl", "field/logs.jsonl"]
)
def test_meets_every_bar(memplan, root, rows):
    files = sorted((root / "tests/data").glob(rows))
    assert files
    command = [sys.executable, root / "bench/score.py", "--memplan", memplan.path, *files]
    scored = subprocess.run(command, capture_output=True, text=True, env=memplan.env, check=False)
    assert scored.returncode == 0, scored.stdout + scored.stderr
