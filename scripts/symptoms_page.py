#!/usr/bin/env python3
"""Prints docs/symptoms.md from the checks of a built command: scripts/symptoms_page.py build/memplan"""

import itertools
import json
import subprocess
import sys
import textwrap
from typing import Any

INTRODUCTION = """\
# Symptoms and cures

The failures that memplan knows. Search this page for the text of your error, or give your log to
[`memplan explain`](explain.md). `memplan check` predicts them before launch, except those of the last section.

An error makes the verdict `will_crash`, `gpu_oom` or `host_oom`. A warning is a trap that raises nothing by itself, so
the sizes give the verdict; most are left out when they cost less than 0.5 GiB. Errors are listed in the order that the
run would meet them, and a finding's `fix` holds the settings that cure it, in your own spelling. The stages are, in
order: launch, arguments, load, trainer, prepare, forward, backward, optimizer, evaluate, save.

`scripts/symptoms_page.py` generates this page from `memplan list checks --json`."""


def wrapped(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def section(check: dict[str, Any]) -> list[str]:
    blocks = [f"### {check['id']}"]
    if check["symptoms"]:
        blocks.append("\n".join(f"    {symptom}" for symptom in check["symptoms"]))
    blocks.append(wrapped(f"{check['trigger']} **Cure:** {check['cure']}"))
    if check["predicted"]:
        blocks.append(wrapped(f"{check['severity'].title()}. Stage: {check['stage']}. Versions: {check['versions']}."))
    return blocks


def main() -> None:
    listing = subprocess.run([sys.argv[1], "list", "checks", "--json"], capture_output=True, check=True).stdout
    blocks = [INTRODUCTION]
    for group, checks in itertools.groupby(json.loads(listing)["checks"], lambda check: check["group"]):
        blocks.append(f"## {group}")
        for check in checks:
            blocks += section(check)
    print("\n\n".join(blocks))


if __name__ == "__main__":
    main()
