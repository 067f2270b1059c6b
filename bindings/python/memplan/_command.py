"""The `memplan` command: the native one, with Python scripts, the installed versions and the Hub added."""

import os
import signal
import sys

from . import _native
from ._base_errors import InputError, MemplanError, UnknownModelError
from ._versions import new_request


def _run(words: list[bytes]) -> int:
    try:
        return _native.run_command_line(words, new_request())
    except UnknownModelError as unknown:
        from ._hub import fetch_config

        os.environ["HF_HUB_CACHE"] = fetch_config(unknown)
    return _native.run_command_line(words, new_request())


def main() -> int:
    # Python's handlers would wait for the native code, which in `batch` may never return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        if sys.argv[1:2] == ["lengths"]:
            from ._lengths.command import run

            return run(sys.argv[2:])
        return _run([os.fsencode(word) for word in sys.argv[1:]])
    except MemplanError as error:
        print("memplan:", "".join(c if c.isprintable() else "?" for c in str(error)), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3
