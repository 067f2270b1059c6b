"""What the answers of `plan` and `calibrate` share."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from . import _native
from ._typed import Member

_CELL = 'style="text-align: left; vertical-align: top"'


class Report:
    """An answer that is held as its JSON and its text, so that it can be pickled."""

    schema = Member[int]()

    def __init__(self, answer: _native.Answer) -> None:
        self._json = answer.render("json")
        self._text = answer.render("text").decode(errors="replace")

    @property
    def _data(self) -> dict[str, Any]:
        return self.to_dict()

    def to_dict(self) -> dict[str, Any]:
        """A new copy of what the command prints with `--json`."""
        return dict(json.loads(self._json))

    def __eq__(self, other: object) -> bool:
        return self._json == other._json if isinstance(other, Report) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._json)

    def __str__(self) -> str:
        return self._text.rstrip()


def html_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Every cell is text, in which a newline breaks the line."""

    def line(tag: str, cells: Sequence[str]) -> str:
        texts = (escape(cell).replace("\n", "<br>") for cell in cells)
        return "<tr>" + "".join(f"<{tag} {_CELL}>{text}</{tag}>" for text in texts) + "</tr>"

    return f"<table><thead>{line('th', head)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
