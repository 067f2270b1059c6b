"""Reads a job from a Python script or notebook, which is never executed.

source.py parses the file. interpreter.py and expressions.py follow its statements with values.py's stand-ins for
Python's objects, and with Unknown for whatever would need running. libraries.py passes each call to the file that knows
it, observed.py keeps what the calls made, and job.py, length.py and images.py turn that into layers of the request.
If a shell command starts the job, launches.py hands that to the library instead, with the files that workspace.py kept.
The files that handle calls see the interpreter only through the protocol in run.py.
"""

from __future__ import annotations

import json
import os
from contextvars import ContextVar
from pathlib import Path

from .. import _native
from .._base_errors import InputError
from . import rewrites
from .cards import Card
from .environment import Environment
from .interpreter import Interpreter
from .launches import Launch, add_launch
from .layers import Layers
from .libraries import Libraries
from .parsers import CommandLine
from .pins import add_pins
from .source import read_cells
from .workspace import Workspace

_is_launched = ContextVar("is_launched", default=False)  # a script that another starts is not followed to a third


def add_script(request: _native.Request, path: bytes, arguments: list[str], variables: dict[bytes, bytes]) -> None:
    """The request's script reader. The script's own parsers read `arguments`, and what the request holds so far.

    `variables` are those that its command sets.
    """
    script, older, card = Path(os.fsdecode(path)), request.copy(), Card(before_ampere=False)
    _add_reading(request, script, arguments, variables, card)
    if card.was_asked:
        try:
            _add_reading(older, script, arguments, variables, Card(before_ampere=True))
        except InputError as error:  # it is an error only on such a card
            older.add_notice("value-unknown", str(error).encode(errors="replace").decode(), "")
        request.add_reading_before_ampere(older)


def _add_reading(
    request: _native.Request, script: Path, arguments: list[str], variables: dict[bytes, bytes], card: Card
) -> None:
    command_line = CommandLine(str(script), arguments, json.loads(request.given()))
    environment = Environment({os.fsdecode(name): value.decode(errors="replace") for name, value in variables.items()})
    files = Workspace(request, script.parent)
    libraries = Libraries(script, command_line, environment, files, card)
    try:
        cells = read_cells(script, files)
        run = Interpreter(libraries, script.parent, files)
        run.run_script(script, cells)
        launch = None if libraries.has_trainer() or _is_launched.get() else libraries.launches.job()
        job = launch or libraries.job(run)
    except RecursionError:
        raise InputError(f"{script}: is nested too deeply to read") from None
    for key in command_line.declared:
        if _native.describe_key(key)[0] == "unknown":
            request.remove_key(key)  # the script's parser takes it, so it is no unknown key
    if isinstance(job, Launch):
        libraries.expect_no_broken_cell()
        add_pins(request, cells, script.parent)
        _add_launched_job(request, job, libraries.launches.all)
        return
    # Unused options are reported only if the whole script was understood, since unread code may take them.
    for key in command_line.undeclared() if job.is_whole() else ():
        kind, setting = _native.describe_key(key)
        if kind == "setting" and setting != "max_length":  # max_length is kept, as the length of the rows
            request.remove_key(key)
            request.add_notice(
                "setting-reaches-nothing", f"{script.name}: --{key} reaches nothing, since no parser takes it", ""
            )
    add_pins(request, cells, script.parent)
    request.add_written(libraries.written)
    job.add_to(request, os.fsencode(script.parent))
    rewrites.report(request, libraries.rewritten)


def _add_launched_job(request: _native.Request, job: Launch, launches: list[Launch]) -> None:
    token = _is_launched.set(True)
    try:
        add_launch(request, job)
    finally:
        _is_launched.reset(token)
    left_out = Layers([])
    if job.further_model:
        left_out.not_counted(job.further_model, "a further model")
    for other in launches:
        if (other.text, other.files, other.rewritten) != (job.text, job.files, job.rewritten):
            left_out.not_counted(other.place, "a further launch")
    left_out.add_to(request, b"")
