"""Reads a job from a Python script or notebook, which is never executed.

source.py parses the file. interpreter.py and expressions.py follow its statements with values.py's stand-ins for
Python's objects, and with Unknown for whatever would need running. libraries.py passes each call to the file that knows
it, observed.py keeps what the calls made, and job.py, length.py and images.py turn that into layers of the request.
The files that handle calls see the interpreter only through the protocol in run.py.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from .. import _native
from .._base_errors import InputError
from .._files import Files
from .environment import Environment
from .interpreter import Interpreter
from .libraries import Libraries
from .parsers import CommandLine
from .pins import add_pins
from .source import read_cells


def add_script(request: _native.Request, path: bytes, arguments: list[str], variables: dict[bytes, bytes]) -> None:
    """The request's script reader. The script's own parsers read `arguments`, and what the request holds so far.

    `variables` are those that its command sets.
    """
    script = Path(os.fsdecode(path))
    command_line = CommandLine(str(script), arguments, json.loads(request.given()))
    environment = Environment({os.fsdecode(name): value.decode(errors="replace") for name, value in variables.items()})
    files = Files(request)
    libraries = Libraries(script, command_line, environment, files)
    try:
        cells = read_cells(script, files)
        run = Interpreter(libraries, script.parent, files)
        run.run_script(cells)
        job = libraries.job(run)
    except RecursionError:
        raise InputError(f"{script}: is nested too deeply to read") from None
    for key in command_line.declared:
        if _native.describe_key(key)[0] == "unknown":
            request.remove_key(key)  # the script's parser takes it, so it is no unknown key
    # Unused options are reported only if the whole script was understood, since unread code may take them.
    for key in command_line.undeclared() if job.is_whole() else ():
        kind, setting = _native.describe_key(key)
        if kind == "setting" and setting != "max_length":  # max_length is kept, as the length of the rows
            request.remove_key(key)
            request.add_notice(
                "setting-reaches-nothing", f"{script.name}: --{key} reaches nothing, since no parser takes it", ""
            )
    add_pins(request, cells, script.parent)
    job.add_to(request, os.fsencode(script.parent))
