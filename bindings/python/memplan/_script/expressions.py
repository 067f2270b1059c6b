"""Finds what can be known of an expression's value."""

from __future__ import annotations

import ast
import dataclasses
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from .. import _native
from .._base_errors import InputError
from . import operators, rows
from .values import (
    SCALARS,
    UNKNOWN,
    Call,
    FewItems,
    Field,
    Function,
    Module,
    OwnCard,
    Place,
    Record,
    Scope,
    Symbol,
    element,
    is_record,
    merge,
    one_of,
    truth,
)

MOST_STEPS = _native.limit("script_steps")

MEMBERS = "<members>"  # the field of an Enum that lists its values

_MOST_LISTED = 256
_OWN_CARD = ("process_index", "local_process_index", "local_rank", "LOCAL_RANK")


def _calls_nothing(item: ast.expr) -> bool:
    return not any(isinstance(node, ast.Call | ast.comprehension) for node in ast.walk(item))


class Expressions(ABC):
    def __init__(self) -> None:
        self.scope: Scope = ChainMap()
        self.source = ""
        self.clock = 0
        self.doubt_since = 0  # the clock when the innermost branch that may not be taken began

    @abstractmethod
    def call(self, node: ast.Call) -> Any: ...

    @abstractmethod
    def missing_attribute(self, record: Record, name: str) -> Any: ...

    @abstractmethod
    def variable(self, name: str) -> Any:
        """The value of an environment variable."""

    def place(self, node: ast.AST) -> Place:
        return Place(self.source, node)

    def tick(self, steps: int = 1) -> None:
        _native.stop_if_interrupted()
        self.clock += steps
        if self.clock > MOST_STEPS:
            raise InputError(f"{self.source}: is past the limit of {MOST_STEPS} steps to read")

    def new_record(self, kind: str, call: Call, *positional_names: str, class_name: str = "") -> Record:
        return Record(kind, call.place, self.clock, call.named(*positional_names), class_name, call.unread)

    @contextmanager
    def in_doubt(self) -> Iterator[None]:
        self.tick()
        outer, self.doubt_since = self.doubt_since, self.clock
        yield
        self.doubt_since = outer

    def store(self, record: Record, name: Any, value: Any, place: Place) -> None:
        """Sets a field. If the branch may not run, a record made before it gets the old and new values merged."""
        if not isinstance(name, str):
            self._lose_track(record, place)
        else:
            certain = record.born >= self.doubt_since
            record.fields[name] = Field(value if certain else merge(record.get(name), value), place)

    def update(self, record: Record, other: Any, place: Place) -> None:
        if not isinstance(other, Record):
            self._lose_track(record, place)
            return
        self.tick(len(other.fields))
        if other.unread:
            self._lose_track(record, other.unread)
        for name, part in list(other.fields.items()):
            self.store(record, name, UNKNOWN if other.doubtful else part.value, part.place)

    def _lose_track(self, record: Record, place: Place) -> None:
        """Notes a write to unknown keys, which may have replaced any value of a dict."""
        record.unread = place
        if record.kind == "dict":
            self.tick(len(record.fields))
            record.fields = dict.fromkeys(record.fields, Field(UNKNOWN, place))

    def attribute(self, owner: Any, name: str) -> Any:
        if name in _OWN_CARD:
            return OwnCard()
        if name == "is_floating_point" and isinstance(owner, Symbol) and truth(owner):
            return "float" in owner.name or owner.name in ("half", "double")
        if name == "value" and isinstance(owner, str | int):  # a member of an Enum stands for its value
            return owner
        if name == "parent" and isinstance(owner, str):  # of a Path
            return str(PurePosixPath(owner).parent)
        if isinstance(owner, Symbol):
            return Symbol(f"{owner.path}.{name}")
        if isinstance(owner, Module):
            return owner.scope.get(name, UNKNOWN)
        if not isinstance(owner, Record):
            return UNKNOWN if name in ("weight", "bias") else element(owner)
        if name not in owner.fields:
            return self.missing_attribute(owner, name)
        value = owner.get(name)
        return dataclasses.replace(value, receiver=owner) if isinstance(value, Function) else value

    def arguments(self, node: ast.Call) -> Call:
        positional, unread = [], None
        for argument in node.args:
            if not isinstance(argument, ast.Starred):
                positional.append(Field(self.evaluate(argument), self.place(argument)))
            elif isinstance(items := self.evaluate(argument.value), list):
                positional += [Field(item, self.place(argument)) for item in items]
            else:
                unread = self.place(argument)
        keywords = Record("keywords", self.place(node), self.clock)
        for keyword in node.keywords:
            if keyword.arg is None:
                self.update(keywords, self.evaluate(keyword.value), self.place(keyword))
            else:
                keywords.fields[keyword.arg] = Field(self.evaluate(keyword.value), self.place(keyword))
        return Call(self.place(node), positional, keywords.fields, unread or keywords.unread)

    def evaluate(self, node: ast.expr | None) -> Any:
        self.tick()
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value if isinstance(value, bool) else operators.bounded(value)
            case ast.Name(name):
                return self.scope.get(name, Symbol(name))
            case ast.Attribute(owner, name):
                return self.attribute(self.evaluate(owner), name)
            case ast.Call():
                return self.call(node)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return self._sequence(items)
            case ast.Dict():
                return self._dict(node)
            case ast.Subscript(owner, index):
                return self._item(self.evaluate(owner), self.evaluate(index))
            case ast.BinOp(left, op, right):
                return self.binary(op, self.evaluate(left), self.evaluate(right), node)
            case ast.UnaryOp(op, operand):
                return operators.with_fallbacks(operators.unary, op, self.evaluate(operand))
            case ast.Compare(left, [comparison], [right]):
                return operators.with_fallbacks(
                    operators.compare, comparison, self.evaluate(left), self.evaluate(right)
                )
            case ast.BoolOp(boolean, operands):
                return self._short_circuit(isinstance(boolean, ast.Or), operands)
            case ast.IfExp(test, then, otherwise):
                return self._conditional(self.evaluate(test), then, otherwise)
            case ast.JoinedStr(parts):
                texts = [self.evaluate(part) for part in parts]
                return operators.attempt("".join, texts)
            case ast.FormattedValue(inner, -1, None):
                return str(shown) if isinstance(shown := self.evaluate(inner), SCALARS) else UNKNOWN
            case ast.NamedExpr(ast.Name(name), inner):
                self.scope[name] = self.evaluate(inner)
                return self.scope[name]
            case ast.Lambda():
                return Function(node, self.scope, self.source)
            case ast.Await(inner):
                return self.evaluate(inner)
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), over, [])]) if _calls_nothing(item):
                return self._listed(item, name, self.evaluate(over))
            case ast.ListComp(ast.Name(kept), [ast.comprehension(ast.Name(name), over)]) if kept == name:  # a filter
                return self._filtered(self.evaluate(over), node)
            case ast.ListComp(item, loops) | ast.SetComp(item, loops) | ast.GeneratorExp(item, loops):
                return self._comprehension(item, loops)
            case ast.DictComp(_, item, loops):
                return self._comprehension(item, loops)
        return UNKNOWN

    def _conditional(self, test: Any, then: ast.expr, otherwise: ast.expr) -> Any:
        if (taken := truth(test)) is not None:
            return self.evaluate(then if taken else otherwise)
        with self.in_doubt():
            first, second = self.evaluate(then), self.evaluate(otherwise)
        if test == operators.CHECKPOINTING and first is False and second is True:
            return operators.unary(ast.Not(), test)
        return one_of(first, second)

    def _listed(self, item: ast.expr, name: str, items: Any) -> Any:
        """A comprehension that calls nothing. It is followed item by item over known values, or an Enum's members."""
        items = items.get(MEMBERS) if is_record(items, "class") else items
        is_known = isinstance(items, list) and len(items) <= _MOST_LISTED and operators.is_constant(items)
        outer, self.scope = self.scope, self.scope.new_child()
        values = []
        for each in items if is_known else [element(items)]:
            self.scope[name] = each
            values.append(self.evaluate(item))
        self.scope = outer
        if is_known and operators.is_constant(values):
            return values
        return rows.like(self, values[0], self.place(item)) if rows.holds_rows(values[0]) else UNKNOWN

    def _filtered(self, items: Any, node: ast.AST) -> Any:
        if is_record(items, "rows"):
            return rows.like(self, items, self.place(node))
        most = operators.most_items(items)
        return UNKNOWN if most is None else FewItems(most)

    def _comprehension(self, item: ast.expr, loops: list[ast.comprehension]) -> Any:
        """Evaluates the item once, to see its calls and any tokenized rows. Any other value is unknown."""
        outer, self.scope = self.scope, self.scope.new_child()
        for loop in loops:
            each = element(self.evaluate(loop.iter))
            self.scope.update({name.id: each for name in ast.walk(loop.target) if isinstance(name, ast.Name)})
        with self.in_doubt():
            value = self.evaluate(item)
        self.scope = outer
        return rows.like(self, value, self.place(item)) if len(loops) == 1 and rows.holds_rows(value) else UNKNOWN

    def binary(self, op: ast.operator, left: Any, right: Any, node: ast.AST) -> Any:
        for ids, more in ((left, right), (right, left)):
            # Only a list literal has a sure length. A computed list may stand for any number of tokens.
            written = any(isinstance(part, ast.List) for part in ast.iter_child_nodes(node))
            if isinstance(op, ast.Add) and is_record(ids, "rows") and isinstance(more, list) and written:
                return rows.like(self, ids, self.place(node), len(more))
        if not (isinstance(op, ast.BitOr) and is_record(left, "dict")):
            return operators.with_fallbacks(operators.binary, op, left, right)
        union = Record("dict", self.place(node), self.clock)
        for side in (left, right):
            self.update(union, side, self.place(node))
        return union

    def _sequence(self, nodes: list[ast.expr]) -> Any:
        items: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.evaluate(node))
            elif isinstance(more := self.evaluate(node.value), list):
                self.tick(len(more))
                items += more
            else:
                return UNKNOWN
        return operators.bounded(items)

    def _dict(self, node: ast.Dict) -> Record:
        record = Record("dict", self.place(node), self.clock)
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                self.update(record, self.evaluate(value), self.place(value))
            else:
                self.store(record, self.evaluate(key), self.evaluate(value), self.place(value))
        return record

    def _item(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, list) and isinstance(index, int) and -len(owner) <= index < len(owner):
            return owner[index]
        if is_record(owner, "rows"):
            return owner.get(index, owner) if isinstance(index, str) else owner
        if index in _OWN_CARD:
            return OwnCard()
        if owner == Symbol("os.environ") and isinstance(index, str):
            return self.variable(index)
        return owner.get(index, UNKNOWN) if isinstance(owner, Record) and isinstance(index, str) else element(owner)

    def _short_circuit(self, ends_on: bool, operands: list[ast.expr]) -> Any:
        first = self.evaluate(operands[0])
        if len(operands) == 1 or truth(first) is ends_on:
            return first
        if truth(first) is not None:
            return self._short_circuit(ends_on, operands[1:])
        with self.in_doubt():
            rest = self._short_circuit(ends_on, operands[1:])
        return False if rest is False and not ends_on else UNKNOWN
