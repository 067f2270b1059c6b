"""The versions that a notebook's `pip install` lines ask for."""

from __future__ import annotations

import json
import re
from pathlib import Path

from .. import _native
from .._files import Files
from .source import Cell

_CONSTRAINED = re.compile(r"\w.*([=<@]|\.whl$)")


def add_pins(request: _native.Request, cells: list[Cell], folder: Path) -> None:
    """Adds the notebook's pins. A version that the request already has wins over them."""
    if not any(cell.installs for cell in cells):
        return
    given = json.loads(request.given())
    for cell in cells:
        for line, words in cell.installs:
            packages = []
            for before, word in zip(["", *words], words, strict=False):
                if before in ("-r", "--requirement", "-c", "--constraint"):
                    if Files(request).is_file(folder / word):
                        packages.append(f"{before} {word}")
                    else:
                        message = f"{cell.source}:{line}: {word!a} is not beside the notebook, so its pins are not read"
                        request.add_notice("version-not-pinned", message, "")
                elif _CONSTRAINED.match(word):
                    packages.append(word)
            # The library reads conda's `dependencies` as requirements. The newlines keep the command's line number.
            request.add_document("\n" * (line - 1) + json.dumps({"dependencies": packages}), cell.source)
    for key, version in json.loads(request.given()).items():
        if given.get(key, version) != version:
            request.add_arguments(json.dumps({key: given[key]}), "given before the notebook")
