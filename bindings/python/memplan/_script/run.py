"""What the handlers of library calls may ask of the interpreter, which passes itself to them as a Run."""

from __future__ import annotations

import ast
from typing import Any, Protocol

from .values import Call, Function, Place, Record


class Clock(Protocol):
    clock: int  # the number of steps taken so far


class Run(Clock, Protocol):
    doubt_since: int  # the clock when the innermost uncertain branch began, or 0 outside any
    loop_since: int  # the clock when the innermost loop began, or 0 outside any
    guards: list[ast.expr]  # the unknown `if` tests around the current statement

    def tick(self, steps: int = 1) -> None:
        """Counts work, and raises InputError past the limit."""

    def new_record(self, kind: str, call: Call, *positional_names: str, class_name: str = "") -> Record:
        """A record whose fields are the call's arguments."""

    def attribute(self, owner: Any, name: str) -> Any:
        """The value of `owner.name`."""

    def store(self, record: Record, name: Any, value: Any, place: Place) -> None:
        """Sets one field of a record."""

    def update(self, record: Record, other: Any, place: Place) -> None:
        """Copies the fields of `other` into a record."""

    def set_part(self, owner: Any, name: Any, value: Any, place: Place) -> None:
        """Assigns to an attribute or an item of any value."""

    def invoke(self, function: Function, call: Call) -> Any:
        """Follows a call of one of the script's own functions, and returns its value."""

    def initialize(self, instance: Record, call: Call) -> None:
        """Follows the instance's `__init__` and `__post_init__`."""
