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

SHELL_CALL = "__shell__"  # what `!command` becomes: the command, then each `{piece}` or `$piece` and its expression

_PYTHON_CELL_MAGIC = re.compile(r"%%(time|timeit|capture|prun)\b")
_SHELL_CELL_MAGIC = re.compile(r"%%(bash|sh|shell|script (ba)?sh)\b")
_WRITING_MAGIC = re.compile(r"%%(?:writefile|file)\s+(-a\s+|--append\s+)?['\"]?([^\s'\"]+)")
_SHELL_MAGIC = re.compile(r"(\s*)(?:([\w, ]+)=\s*)?(?:!!?|%sx |%system |(%run ))(.*)", re.DOTALL)
_CD_MAGIC = re.compile(r"(\s*)%cd\s+(?:-q\s+)?['\"]?([^'\"#]+)")
_PIECE = re.compile(r"(?<![${])\{([^{}]+)\}|\$([A-Za-z_]\w*)")
_ENV_MAGIC = re.compile(r"(\s*)%(?:set_)?env\s+(\w+)[=\s]\s*(.*)")
_PIP_INSTALL = re.compile(r"\s*(?:[!%][^#]*?|uv |python3? -m )?pip3? (?:-\S+ )*install (.*)")
_LINE_MAGIC = re.compile(r"(\s*)(?:[\w, ]+=\s*)?[!%?]")


class Cell(NamedTuple):
    source: str  # its name in messages
    tree: ast.Module
    installs: tuple[tuple[int, list[str]], ...] = ()  # the line and the words of each `pip install`
    text: str = ""  # of a cell that is no Python: a file, shell code or a broken one
    text_line: int = 1
    writes: str = ""  # the file that `%%writefile` makes of it
    appends: bool = False
    is_shell: bool = False
    error: str = ""  # why it is not valid Python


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


def _shell_call(command: str) -> str:
    arguments = [repr(command := command.replace("{sys.executable}", "python"))]
    for piece in _PIECE.finditer(command):
        with contextlib.suppress(InputError, ValueError):  # IPython leaves it to the shell too
            (statement,) = _parse(f"({piece[1] or piece[2]})", "").tree.body
            arguments += [repr(piece[0]), ast.unparse(statement)]
    return f"{SHELL_CALL}({', '.join(arguments)})"


def _without_magics(lines: list[str]) -> str:
    """Replaces IPython's magics with plain Python, and keeps the line numbers."""
    kept = []
    continued = False
    for number, line in enumerate(lines):
        if continued:
            kept.append("")
        elif _SHELL_MAGIC.match(line):
            end = next((i for i in range(number, len(lines)) if not lines[i].rstrip().endswith("\\")), len(lines))
            kept.append(
                _SHELL_MAGIC.sub(_as_statement, "\n".join(each.rstrip() for each in lines[number : end + 1]), 1)
            )
        elif folder := _CD_MAGIC.match(line):
            kept.append(f"{folder[1]}import os; os.chdir({folder[2].strip()!r})")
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


def _as_statement(magic: re.Match[str]) -> str:
    indent, targets, runs_python, command = magic.groups()
    call = _shell_call(("python " if runs_python else "") + command[:_LONGEST_COMMAND])
    return f"{indent}{targets}= {call}" if targets else indent + call


def _parse_cell(code: str, source: str) -> Cell:
    lines = code.split("\n")
    first = next((i for i, line in enumerate(lines) if line.strip() and not line.startswith("#")), 0)
    other = _parse("", source)._replace(text="\n".join(lines[first + 1 :]), text_line=first + 2)
    if written := _WRITING_MAGIC.match(lines[first]):
        return other._replace(text=other.text.removesuffix("\n") + "\n", writes=written[2], appends=bool(written[1]))
    if lines[first].startswith("%%"):
        if not _PYTHON_CELL_MAGIC.match(lines[first]):
            return other._replace(is_shell=bool(_SHELL_CELL_MAGIC.match(lines[first])))
        lines[first] = ""
    with contextlib.suppress(InputError):
        return _parse("\n".join(lines), source)
    try:
        return _parse(_without_magics(lines), source)
    except InputError as error:  # it matters only if the job depends on it
        return other._replace(text=code, text_line=1, error=str(error))


def as_python(written: Cell) -> Cell:
    """The code that a cell writes to a file."""
    return _parse("\n" * (written.text_line - 1) + written.text, written.source)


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
