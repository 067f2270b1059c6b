"""The files around a script, with those that it writes itself in front of those on the disk."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from .. import _native
from .._files import Files, Name
from .values import Place

_HOMES = ("/content", "/kaggle/working")  # where hosted notebooks start
_MOST_BYTES = _native.limit("script_bytes")
_MOST_FILES = 64  # a script that writes more is writing data
_MOST_REWRITTEN = 256  # past it, any file may be


class Workspace(Files):
    def __init__(self, request: _native.Request, folder: Path) -> None:
        super().__init__(request)
        self.folder = folder
        self.directory = "."  # where `%cd` has led, from `folder`
        self._written: dict[str, tuple[bytes | None, Place]] = {}  # by their paths from `folder`; None is not known
        self._rewritten: dict[str, Place] = {}  # patterns of the paths that were changed in ways that are not followed
        self.read_rewritten: dict[str, Place] = {}  # those of them that the script has read since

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
        if not append:
            self._rewritten.pop(path, None)

    def rewrite(self, pattern: str, place: Place) -> None:
        path = self._located(self._from_folder(pattern))
        if pattern == "*" or len(self._rewritten) >= _MOST_REWRITTEN:
            path = "*"
        self._rewritten[path] = place

    def has_rewritten(self) -> bool:
        return bool(self._rewritten)

    def rewritten_among(self, names: Iterable[str]) -> dict[str, Place]:
        found: dict[str, Place] = {}
        for name in names if self._rewritten else ():
            path = self._located(self._from_folder(name))
            if path in self._written or self.is_file(self.folder / path):
                for pattern, place in self._rewritten.items():
                    if pattern == path or fnmatchcase(path, pattern):
                        found[path] = place
        return found

    def note_reading(self, name: str) -> None:
        self.read_rewritten |= self.rewritten_among([name])

    def _from_folder(self, path: Name) -> str:
        name = Path(os.fsdecode(path))
        return str(name.relative_to(self.folder) if name.is_relative_to(self.folder) else name)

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
        return self._written.get(self._located(self._from_folder(path)), (None,))[0]

    def is_file(self, path: Name) -> bool:
        return self._content(path) is not None or super().is_file(path)

    def read_bytes(self, path: Name, most: int) -> bytes:
        self.note_reading(os.fsdecode(path))
        content = self._content(path)
        return super().read_bytes(path, most) if content is None else content
