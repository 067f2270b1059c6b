"""Stand-ins for a script's objects. Numbers, text, None and lists stand for themselves."""

from __future__ import annotations

import ast
import dataclasses
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Scope = ChainMap[str, Any]
SCALARS = (bool, int, float, str, type(None))


class Place(NamedTuple):
    source: str
    node: ast.AST

    @property
    def line(self) -> int:
        return getattr(self.node, "lineno", 0)

    def code(self) -> str:
        text = " ".join(ast.unparse(self.node).split())
        return text if len(text) <= 70 else text[:67] + "..."

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


@dataclass(frozen=True)
class Unknown:
    """A value that only running the script would tell."""


@dataclass(frozen=True)
class LeftToCommand(Unknown):
    """A library's option that the command did not give. With no `name`, an object that TRL builds from them."""

    name: str = ""


@dataclass(frozen=True)
class UnsetField(Unknown):
    """A config's field that the script left at its default, or a part of that. The script may change it in place."""

    config: Record
    name: str


@dataclass(frozen=True)
class OwnCard(Unknown):
    """The index of the card that belongs to this process."""


@dataclass(frozen=True)
class Submodule(Unknown):
    """One or several of a model's modules."""


@dataclass(frozen=True)
class Fallback(Unknown):
    """An environment variable that may or may not be set. `value` is the script's default for it."""

    value: Any = None


@dataclass(frozen=True)
class Between(Unknown):
    """A whole number of which only the bounds are known."""

    least: int = 0
    most: int = 0


@dataclass(frozen=True)
class UnlessCheckpointing(Unknown):
    """True exactly if the command leaves gradient checkpointing off."""


@dataclass(frozen=True)
class Instance(Unknown):
    """An object of an imported class that is not read."""

    path: str = ""


@dataclass(frozen=True)
class Bounded(Unknown):
    """A list of which something is known, until the script adds to it."""

    additions: list[Place] = field(default_factory=list, hash=False, kw_only=True)


@dataclass(frozen=True)
class FewItems(Bounded):
    """A list of which only a bound on the length is known. A tokenizer's own tokens count as none."""

    most: int = 0


@dataclass(frozen=True)
class AllLinear(Bounded):
    """The names of a model's linear layers, or of some of them, without its head."""


UNKNOWN = Unknown()


@dataclass(frozen=True)
class Symbol:
    """Something imported or built in, such as `torch.bfloat16`."""

    path: str

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


@dataclass(frozen=True, eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    source: str
    receiver: Any = None  # a method's `self`
    bound: Call | None = None  # the arguments that functools.partial or click gives it


@dataclass(frozen=True, eq=False)
class Module:
    """A file beside the script that it imports."""

    scope: Scope


class Field(NamedTuple):
    value: Any
    place: Place


@dataclass(eq=False)
class Record:
    """An object with named parts: a dict, a config, a model, a trainer, parsed options, or a class or its instance."""

    kind: str
    place: Place
    born: int  # the interpreter's clock when it was made
    fields: dict[str, Field] = field(default_factory=dict)
    class_name: str = ""  # the library's class that it is, or derives from
    unread: Place | None = None  # where it got parts whose names are not known
    doubtful: bool = False  # it may be None instead

    def get(self, name: str, otherwise: Any = None) -> Any:
        return self.fields[name].value if name in self.fields else otherwise


class Call(NamedTuple):
    place: Place
    positional: list[Field]
    keywords: dict[str, Field]
    unread: Place | None = None  # a * or ** of something unknown

    def named(self, *names: str) -> dict[str, Field]:
        """Every argument by name, given the names of the positional ones."""
        return dict(zip(names, self.positional, strict=False)) | self.keywords

    def values(self) -> list[Any]:
        return [argument.value for argument in self.positional]

    def keyword(self, name: str, otherwise: Any = None) -> Any:
        return self.keywords[name].value if name in self.keywords else otherwise


def is_record(value: Any, *kinds: str) -> bool:
    return isinstance(value, Record) and value.kind in kinds


def element(value: Any) -> Any:
    """What iterating over the value gives. Rows, submodules and unset fields stand for their own items."""
    return value if is_record(value, "rows") or isinstance(value, Submodule | UnsetField) else UNKNOWN


def truth(value: Any) -> bool | None:
    """What `if` would make of it, or None if that is not known."""
    if isinstance(value, Record):
        if value.doubtful or value.kind == "rows" or (value.kind == "dict" and not value.fields and value.unread):
            return None
        return value.kind != "dict" or bool(value.fields)
    if isinstance(value, Symbol):
        return True if value.path.startswith("torch.") and value.path.count(".") == 1 else None
    if isinstance(value, list) and value and all(isinstance(item, Unknown) for item in value):
        return None
    return None if isinstance(value, Unknown) else bool(value)


def one_of(a: Any, b: Any) -> Any:
    """As `merge`, but a dataset that may be None keeps its limit."""
    return a if is_record(a, "rows") and b is None else b if is_record(b, "rows") and a is None else merge(a, b)


def merge(a: Any, b: Any, seen: dict[tuple[int, int], Any] | None = None) -> Any:
    """What is known of a value that is one or the other."""
    seen = {} if seen is None else seen
    if a is b:
        return a
    if isinstance(a, Bounded):  # equal ones are still two lists, which may grow apart
        return UNKNOWN
    if isinstance(a, Record) and isinstance(b, Record) or isinstance(a, list) and isinstance(b, list):
        if (id(a), id(b)) not in seen:
            seen[id(a), id(b)] = UNKNOWN
            seen[id(a), id(b)] = _merge_containers(a, b, seen)
        return seen[id(a), id(b)]
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Record) and (other is None or isinstance(other, Unknown)):
            return dataclasses.replace(one, fields=dict(one.fields), doubtful=True)
        if isinstance(one, Symbol) and one.name[:1].isupper() and other is None:  # an import that may fail
            return one
        if isinstance(one, LeftToCommand) and not one.name and other is None:
            return one
    return a if type(a) is type(b) and a == b else UNKNOWN


def _merge_containers(a: Any, b: Any, seen: dict[tuple[int, int], Any]) -> Any:
    if isinstance(a, list):
        return [merge(x, y, seen) for x, y in zip(a, b, strict=True)] if len(a) == len(b) else UNKNOWN
    if a.kind != b.kind:
        return UNKNOWN
    either = a.fields | b.fields
    return dataclasses.replace(
        a,
        fields={name: Field(merge(a.get(name), b.get(name), seen), part.place) for name, part in either.items()},
        class_name=a.class_name if a.class_name == b.class_name or a.kind != "trainer" else "",
        unread=a.unread or b.unread,
        doubtful=a.doubtful or b.doubtful,
    )
