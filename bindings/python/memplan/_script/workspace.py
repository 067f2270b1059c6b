"""The files around a script, with those that it writes itself in front of those on the disk."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

from .. import _native
from .._files import Files, Name
from .values import Place

_HOMES = ("/content", "/kaggle/working")  # where hosted notebooks start
_MOST_BYTES = _native.limit("script_bytes")
_MOST_FILES = 64  # a script that writes more is writing data


class Workspace(Files):
    def __init__(self, request: _native.Request, folder: Path) -> None:
        super().__init__(request)
        self.folder = folder
        self.directory = "."  # where `%cd` has led, from `folder`
        self._written: dict[str, tuple[bytes | None, Place]] = {}  # by their paths from `folder`; None is not known

    def _located(self, name: str) -> str:
        path = posixpath.normpath(posixpath.join(self.directory, name))
        home = next((home for home in _HOMES if f"{path}/".startswith(f"{home}/")), None)
        return posixpath.relpath(path, home) if home else path

    def change_directory(self, name: str) -> None:
        self.directory = self._located(name)

    def write(self, name: str, text: str | None, place: Place, append: bool = False) -> None:
        """A `text` of None is not known."""
        path = self._located(name)
        before = self._written.get(path, (None,))[0] if append else b""
        content = None if text is None or before is None else before + text.encode(errors="replace")
        if content is not None and (len(content) > _MOST_BYTES or len(self._written) >= _MOST_FILES):
            content = None
        self._written[path] = content, place

    def text_of(self, name: str) -> str | None:
        """What the script has written to this file, if it has and that is known."""
        content = self._written.get(self._located(name), (None,))[0]
        return None if content is None else content.decode()

    def has_written(self, name: str) -> bool:
        return self._located(name) in self._written

    def unknown_files(self) -> dict[str, Place]:
        return {path: place for path, (content, place) in self._written.items() if content is None}

    def known_files(self) -> dict[bytes, bytes]:
        """Each by all the names that a command could give it."""
        return {
            str(name).encode(errors="replace"): content
            for path, (content, _) in self._written.items()
            if content is not None
            for name in (
                *(Path(start, path) for start in (".", self.folder, *_HOMES)),
                *([posixpath.relpath(path, self.directory)] if path.startswith(f"{self.directory}/") else []),
            )
        }

    def _content(self, path: Name) -> bytes | None:
        name = Path(os.fsdecode(path))
        name = name.relative_to(self.folder) if name.is_relative_to(self.folder) else name
        return self._written.get(self._located(str(name)), (None,))[0]

    def is_file(self, path: Name) -> bool:
        return self._content(path) is not None or super().is_file(path)

    def read_bytes(self, path: Name, most: int) -> bytes:
        content = self._content(path)
        return super().read_bytes(path, most) if content is None else content
