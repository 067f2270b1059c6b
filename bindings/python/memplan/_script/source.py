"""Parses a script, or the code cells of a notebook."""

from __future__ import annotations

import ast
import contextlib
import json
import os
import re
import shlex
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import _native
from .._base_errors import InputError
from .._files import Files

MOST_CODE_BYTES = _native.limit("script_bytes")
MOST_NOTEBOOK_BYTES = _native.limit("notebook_bytes")
_LONGEST_COMMAND = _native.limit("script_text")
# What json.detect_encoding gives for plain UTF-8 and for a byte-order mark. Its other answers are guesses.
_UNGUESSED = ("utf-8", "utf-8-sig", "utf-16", "utf-32")

_PYTHON_CELL_MAGIC = re.compile(r"%%(time|timeit|capture|prun|(writefile|file)\b.*\.py)\b")
_ENV_MAGIC = re.compile(r"(\s*)%(?:set_)?env\s+(\w+)[=\s]\s*(.*)")
_PIP_INSTALL = re.compile(r"\s*(?:[!%][^#]*?|uv |python3? -m )?pip3? (?:-\S+ )*install (.*)")
_LINE_MAGIC = re.compile(r"(\s*)(?:[\w, ]+=\s*)?[!%?]")


class Cell(NamedTuple):
    source: str  # its name in messages
    tree: ast.Module
    installs: tuple[tuple[int, list[str]], ...] = ()  # the line and the words of each `pip install`


def _name(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def read_bytes(path: Path, limit: int, files: Files) -> bytes:
    content = files.read_bytes(path, limit)
    if len(content) > limit:
        raise InputError(f"{_name(path)}: is past the limit of {limit >> 10} KiB")
    return content


def decode(content: bytes, name: str) -> str:
    """A file's text. It is UTF-8 unless a byte-order mark says otherwise."""
    encoding = json.detect_encoding(content)
    if encoding in _UNGUESSED:
        with contextlib.suppress(UnicodeDecodeError):
            # A mark settles the encoding, so a broken UTF-16 or UTF-32 character need not lose the whole file.
            return content.decode(encoding, "strict" if encoding.startswith("utf-8") else "replace")
    raise InputError(f"{name}: is not UTF-8; save it as UTF-8")


def _parse(code: str | bytes, source: str) -> Cell:
    _native.stop_if_interrupted()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the script's SyntaxWarnings are not ours to show
            return Cell(source, ast.parse(code))
    except SyntaxError as error:
        raise InputError(f"{source}:{error.lineno or 1}: not valid Python: {error.msg}") from None
    except (ValueError, MemoryError) as error:
        raise InputError(f"{source}: not valid Python: {error or 'it is nested too deeply'}") from None


def _without_magics(lines: list[str]) -> str:
    """Replaces IPython's magics with plain Python, and keeps the line numbers."""
    kept = []
    continued = False
    for line in lines:
        if continued:
            kept.append("")
        elif variable := _ENV_MAGIC.match(line):
            kept.append(f"{variable[1]}import os; os.environ[{variable[2]!r}] = {variable[3].strip()!r}")
        elif line.lstrip().startswith("%time "):
            kept.append(line.replace("%time ", "", 1))
            continue
        elif magic := _LINE_MAGIC.match(line) or re.fullmatch(r"(\s*)([\w.]+\?+|pip3? .*)", line):
            kept.append(f"{magic[1]}pass")
        else:
            kept.append(line)
            continue
        continued = line.rstrip().endswith("\\")
    return "\n".join(kept)


def _parse_cell(code: str, source: str) -> Cell:
    lines = code.split("\n")
    first = next((i for i, line in enumerate(lines) if line.strip() and not line.startswith("#")), 0)
    if lines[first].startswith("%%"):
        if not _PYTHON_CELL_MAGIC.match(lines[first]):
            written = re.match(r"%%(?:writefile|file)\s+(?:-a\s+)?(\S+)", lines[first])
            return _parse(f"open({written[1]!r}, 'w')" if written else "", source)
        lines[first] = ""
    try:
        return _parse("\n".join(lines), source)
    except InputError:
        return _parse(_without_magics(lines), source)


def _installs(code: str) -> Iterator[tuple[int, list[str]]]:
    number = 1
    for line in re.split(r"(?<!\\)\n", code.replace("\r", "")):
        if command := _PIP_INSTALL.match(line.replace("\\\n", " ")[:_LONGEST_COMMAND]):
            with contextlib.suppress(ValueError):  # the shell would not run it either
                yield number, shlex.split(command[1], comments=True)
        number += 1 + line.count("\n")


def _notebook_cells(path: Path, files: Files) -> list[Cell]:
    text = decode(read_bytes(path, MOST_NOTEBOOK_BYTES, files), _name(path))
    try:
        cells = enumerate(json.loads(text)["cells"], 1)
        codes = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except json.JSONDecodeError as error:
        raise InputError(f"{_name(path)}:{error.lineno}: not a notebook: {error.msg}") from None
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{_name(path)}: not a notebook of format 4") from None
    if sum(map(len, codes.values())) > MOST_CODE_BYTES:
        raise InputError(f"{_name(path)}: its code is past the limit of {MOST_CODE_BYTES >> 10} KiB")
    return [
        _parse_cell(code, f"{_name(path)}[cell {number}]")._replace(installs=tuple(_installs(code)))
        for number, code in codes.items()
    ]


def read_cells(path: Path, files: Files) -> list[Cell]:
    if path.suffix == ".ipynb":
        return _notebook_cells(path, files)
    content = read_bytes(path, MOST_CODE_BYTES, files)
    # Given bytes, the parser applies Python's own rule, `# coding:` included. That rule has no UTF-16 or UTF-32.
    is_wide = not json.detect_encoding(content).startswith("utf-8")
    return [_parse(decode(content, _name(path)) if is_wide else content, _name(path))]
