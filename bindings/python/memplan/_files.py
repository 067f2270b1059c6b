"""The files that a request may reach. The library decides, so that a confinement holds in Python too."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from . import _native

Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class Files:
    def __init__(self, request: _native.Request) -> None:
        self._environment = request.environment()
        self.is_confined = self._environment.is_confined()

    def exists(self, path: Name) -> bool:
        return self._environment.exists(_encoded(path))

    def is_file(self, path: Name) -> bool:
        """Whether it is a regular one."""
        return self._environment.is_file(_encoded(path))

    def canonical(self, path: Name) -> Path:
        return Path(os.fsdecode(self._environment.canonical(_encoded(path))))

    def read_bytes(self, path: Name, most: int) -> bytes:
        """Of a file with more than `most` bytes, only a few more. Raises InputError if it cannot be read."""
        return self._environment.read_bytes(_encoded(path), most)

    def copy(self, path: Name, write: Callable[[bytes], object]) -> None:
        """Passes the whole file to `write`, block by block."""
        self._environment.copy(_encoded(path), write)


def _encoded(path: Name) -> bytes:
    try:
        return os.fsencode(path)
    except UnicodeEncodeError:
        return b""  # which names no file either
