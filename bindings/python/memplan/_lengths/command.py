"""`memplan lengths`."""

from __future__ import annotations

import argparse
import json
import sys

from .._context import Context, abandonable
from . import SAMPLE, length_settings, row_lengths

_ABOUT = """Prints the lengths of a data file's rows in tokens, as a request. Save it and give it with the job's files:
memplan lengths train.jsonl --tokenizer Qwen/Qwen3-8B > lengths.json; memplan estimate sft.yaml lengths.json"""


def run(words: list[str]) -> int:
    parser = argparse.ArgumentParser("memplan lengths", description=_ABOUT)
    parser.add_argument("data", help="a JSON, JSON Lines, Parquet or CSV file")
    parser.add_argument("--tokenizer", "--model", help="a folder or hub id; not needed for tokenized rows")
    parser.add_argument("--chat_template", help="a Jinja file, in place of the tokenizer's")
    parser.add_argument("--text_field", default="text", help="the column of plain text")
    parser.add_argument("--sample", type=int, default=SAMPLE, help="count at most so many rows, the largest among them")
    parser.add_argument("--confine", help="read only files under this folder, and load no tokenizer")
    parser.add_argument("--timeout_ms", type=int, help="give up after so long, with exit status 4")
    options = vars(parser.parse_args(words))
    context = Context(timeout_ms=options.pop("timeout_ms"))
    lengths = context.limited(lambda: abandonable(lambda: row_lengths(**options)))
    print(f"memplan: {repr(lengths).strip('<>')}", file=sys.stderr)
    print(json.dumps({key: value for key, value in length_settings(lengths).items() if value}))
    return 0
