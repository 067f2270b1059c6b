"""`memplan learn`."""

from __future__ import annotations

import argparse
import sys

from .._context import Context, abandonable
from . import learn

_ABOUT = """Traces a model's real code, with no weights and no GPU, and writes a profile of its family:
memplan learn OWNER/NAME --output profiles/family.json; memplan estimate sft.yaml --profiles profiles"""


def run(words: list[str]) -> int:
    parser = argparse.ArgumentParser("memplan learn", description=_ABOUT)
    parser.add_argument("model", help="a hub id, a folder or a config.json")
    parser.add_argument("--output", required=True, help="the profile to write, in a folder that holds only profiles")
    parser.add_argument("--trust_remote_code", action="store_true", help="run the code of the model's repository")
    parser.add_argument("--timeout_ms", type=int, help="give up after so long, with exit status 4")
    options = vars(parser.parse_args(words))
    context = Context(timeout_ms=options.pop("timeout_ms"))
    path = context.limited(lambda: abandonable(lambda: learn(**options)))
    print(f"memplan: wrote {path}; use it with --profiles {path.parent}", file=sys.stderr)
    return 0
