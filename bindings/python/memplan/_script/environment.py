"""The environment variables that a script sees."""

from __future__ import annotations

from typing import Any

from .operators import bounded, is_constant
from .values import UNKNOWN, Fallback


class Environment:
    """The variables that the launch command or the script sets. Any other is unknown, since the job may set it."""

    def __init__(self, of_command: dict[str, str]) -> None:
        self._values: dict[str, Any] = {name: bounded(value) for name, value in of_command.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get(self, name: str, default: Any = UNKNOWN) -> Any:
        return self._values.get(name, Fallback(default) if is_constant(default) else UNKNOWN)

    def all_set(self) -> dict[str, Any]:
        return dict(self._values)

    def set(self, name: str, value: Any) -> None:
        self._values[name] = value
