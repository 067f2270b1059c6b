"""The `memplan` command: the native one, with Python scripts, the installed versions and the Hub added."""

import os
import signal
import sys
import time

from . import _native
from ._base_errors import InputError, MemplanError, TimedOutError, UnknownModelError
from ._versions import new_request


def _run(words: list[bytes]) -> int:
    started = time.monotonic()
    confined, timeout_ms = _native.restrictions_in(words)
    if confined:
        return _native.run_command_line(words, _native.Request())
    try:
        return _native.run_command_line(words, new_request())
    except UnknownModelError as error:
        unknown = error
    from ._context import Context, abandonable
    from ._hub import fetch_config

    context = Context(timeout_ms=timeout_ms or None, started=started)
    os.environ["HF_HUB_CACHE"] = context.limited(lambda: abandonable(lambda: fetch_config(unknown)))
    return context.limited(lambda: _native.run_command_line(words, new_request()))


def main() -> int:
    # Python's handlers would wait for the native code, which in `batch` may never return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        if sys.argv[1:2] == ["lengths"]:
            from ._lengths.command import run

            return run(sys.argv[2:])
        if sys.argv[1:2] == ["learn"]:
            from ._learn import command

            return command.run(sys.argv[2:])
        return _run([os.fsencode(word) for word in sys.argv[1:]])
    except TimedOutError as error:
        print("memplan: timed_out:", error, file=sys.stderr, flush=True)
        os._exit(4)  # a thread that was abandoned could hold up an ordinary exit
    except MemplanError as error:
        print("memplan:", "".join(c if c.isprintable() else "?" for c in str(error)), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3
