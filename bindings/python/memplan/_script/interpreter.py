"""Follows a script's statements, and its calls of its own functions and classes.

A branch whose test is not known is followed both ways, and what differs between the two becomes Unknown.
"""

from __future__ import annotations

import ast
import enum
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .. import _native
from .._files import Files
from .documents import OpenFile, WrittenFile
from .expressions import MEMBERS, Expressions
from .libraries import Libraries
from .source import Cell, as_python, read_cells
from .values import (
    UNKNOWN,
    Call,
    Field,
    Function,
    Module,
    Place,
    Record,
    Scope,
    Symbol,
    Unknown,
    UnsetField,
    element,
    is_record,
    merge,
    one_of,
    truth,
)

DEEPEST_CALL = _native.limit("script_calls")

_CLICK_PARAMETERS = (Symbol("click.option"), Symbol("click.argument"))


def _is_collection(node: ast.expr) -> bool:
    return isinstance(node, ast.List | ast.Set | ast.Dict)


class Flow(enum.Enum):
    """How a block ends."""

    GOES_ON = enum.auto()
    RETURNS = enum.auto()
    RAISES = enum.auto()


class Interpreter(Expressions):
    def __init__(self, libraries: Libraries, folder: Path, files: Files) -> None:
        super().__init__()
        self._libraries = libraries
        self._folder = folder
        self._files = files
        self._modules: dict[Path, Module] = {}
        self._running: list[ast.AST] = []
        self.guards: list[ast.expr] = []  # the unknown tests whose bodies are being followed
        self.loop_since = 0  # the clock when the innermost loop began
        self._called: set[ast.AST] = set()
        self._returned: list[Any] = []  # the values that the running function may return

    def run_script(self, script: Path, cells: list[Cell]) -> None:
        self.scope |= {"__name__": "__main__", "__file__": str(self._files.canonical(script))}
        for cell in cells:
            self._libraries.note_code(cell.tree, cell.source)
        for cell in cells:
            self._run_cell(cell)
        for cell in cells:  # a script that a notebook writes, to be started elsewhere
            if cell.writes and cell.writes.endswith(".py") and not self._libraries.has_job():
                self._run_cell(written := as_python(cell))
                self._libraries.note_code(written.tree, written.source)
        # With no trainer yet, try the functions that were never called. Entry points tend to come last.
        for value in reversed(list(self.scope.values())):
            if self._libraries.has_job():
                break
            if isinstance(value, Function) and value.node not in self._called and value.scope is self.scope:
                self.invoke(value, Call(self.place(value.node), [], {}))

    def _run_cell(self, cell: Cell) -> None:
        self.source = cell.source
        self._libraries.begin_cell(self, cell)
        self._block(cell.tree.body)

    def missing_attribute(self, record: Record, name: str) -> Any:
        return self._libraries.missing_attribute(record, name)

    def attribute(self, owner: Any, name: str) -> Any:
        value = super().attribute(owner, name)
        if value != Symbol("sys.argv"):
            return value
        self._libraries.command_line.may_take_any = True
        return self._libraries.command_line.argv

    def variable(self, name: str) -> Any:
        return self._libraries.environment.get(name)

    def set_part(self, owner: Any, name: Any, value: Any, place: Place) -> None:
        self._libraries.set_part(self, owner, name, value, place)

    def call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Attribute):
            owner = self.evaluate(node.func.value)
            callee = self.attribute(owner, node.func.attr)
            if not isinstance(owner, Symbol | Module) and not isinstance(callee, Function | Record):
                return self._libraries.call_method(self, owner, node.func.attr, self.arguments(node))
        else:
            callee = self.evaluate(node.func)
        call = self.arguments(node)
        if isinstance(callee, Function):
            result = self.invoke(callee, call)
            is_unknown = isinstance(result, Unknown) or result == [UNKNOWN]
            return self._libraries.unknown_result(callee, result) if is_unknown else result
        if is_record(callee, "class"):
            return self._instantiate(callee, call)
        return self._libraries.call(self, callee, call)

    def invoke(self, function: Function, call: Call) -> Any:
        node = function.node
        if node in self._running or len(self._running) == DEEPEST_CALL:
            return UNKNOWN
        self._called.add(node)
        self._running.append(node)
        outer_returned, outer_doubt = self._returned, self.doubt_since
        self._returned = []
        with self._inside(function.scope.new_child(), function.source):
            self._bind(function, call)
            if isinstance(node, ast.Lambda):
                self._returned.append(self.evaluate(node.body))
            elif self._block(node.body) is Flow.GOES_ON:
                self._returned.append(None)
        result, *others = self._returned or [UNKNOWN]
        for other in others:
            result = merge(result, other)
        self._returned, self.doubt_since = outer_returned, outer_doubt
        self._running.pop()
        return result

    @contextmanager
    def _inside(self, scope: Scope, source: str) -> Iterator[None]:
        outer = self.scope, self.source
        self.scope, self.source = scope, source
        yield
        self.scope, self.source = outer

    def _bind(self, function: Function, call: Call) -> None:
        if bound := function.bound:
            keywords = bound.keywords | call.keywords
            call = Call(call.place, bound.positional + call.positional, keywords, call.unread or bound.unread)
        signature = function.node.args
        names = [parameter.arg for parameter in signature.posonlyargs + signature.args]
        defaults: dict[str, ast.expr | None] = dict(zip(reversed(names), reversed(signature.defaults), strict=False))
        defaults |= {only.arg: value for only, value in zip(signature.kwonlyargs, signature.kw_defaults, strict=True)}
        if function.receiver is not None and names[:1] in (["self"], ["cls"]):
            self.scope[names.pop(0)] = function.receiver
        given = call.named(*names)
        for name in names + [only.arg for only in signature.kwonlyargs]:
            if name in given:
                self.scope[name] = given.pop(name).value
            else:
                has_default = defaults.get(name) is not None and not call.unread
                self.scope[name] = self.evaluate(defaults[name]) if has_default else UNKNOWN
        if signature.vararg:
            self.scope[signature.vararg.arg] = call.values()[len(names) :]
        if signature.kwarg:
            self.scope[signature.kwarg.arg] = Record("dict", call.place, self.clock, given, unread=call.unread)

    def _click_options(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Call | None:
        options: dict[str, Field] = {}
        for each in node.decorator_list:
            if isinstance(each, ast.Call) and (callee := self.evaluate(each.func)) in _CLICK_PARAMETERS:
                options |= self._libraries.command_line.click_parameter(callee.name, self.arguments(each))
        return Call(self.place(node), [], options) if options else None

    def _define_class(self, node: ast.ClassDef) -> Record:
        record = Record("class", self.place(node), self.clock)
        bases = [self.evaluate(base) for base in node.bases]
        for base in reversed(bases):
            if is_record(base, "class"):
                self.update(record, base, record.place)
            is_imported = isinstance(base, Symbol)
            record.class_name = (
                self._libraries.base_name(base, record) if is_imported else getattr(base, "class_name", "")
            )
        for statement in node.body:
            match statement:
                case ast.FunctionDef(name):
                    value: Any = Function(statement, self.scope, self.source)
                case ast.Assign([ast.Name(name)], default):
                    value = self.evaluate(default)
                case ast.AnnAssign(ast.Name(name), _, optional):
                    value = UNKNOWN if optional is None else self.evaluate(optional)
                case _:
                    continue
            record.fields[name] = Field(value, self.place(statement))
        if any(isinstance(base, Symbol) and base.name.endswith("Enum") for base in bases):
            members = [part.value for part in record.fields.values() if isinstance(part.place.node, ast.Assign)]
            record.fields[MEMBERS] = Field(members, record.place)
        self._libraries.note_class(record)
        return record

    def _instantiate(self, cls: Record, call: Call) -> Any:
        if (instance := self._libraries.instantiate_subclass(self, cls, call)) is not None:
            return instance
        self.tick(len(cls.fields))
        instance = Record("instance", call.place, self.clock, dict(cls.fields), cls.class_name)
        if "__init__" not in cls.fields:  # a dataclass, or the like
            names = [name for name, part in cls.fields.items() if isinstance(part.place.node, ast.AnnAssign)]
            unread = {name: Field(UNKNOWN, call.unread) for name in names} if call.unread else {}
            instance.fields |= unread | call.named(*names)
        self.initialize(instance, call)
        return instance

    def initialize(self, instance: Record, call: Call) -> None:
        for name in ("__init__", "__post_init__"):
            if name in instance.fields and isinstance(method := self.attribute(instance, name), Function):
                self.invoke(method, call)

    def _import(self, name: str) -> Symbol | Module:
        path = self._folder.joinpath(*name.split(".")[:-1], name.rpartition(".")[2] + ".py")
        if path not in self._modules:
            if not self._files.is_file(path):
                return Symbol(name)
            (cell,) = read_cells(path, self._files)
            self._libraries.note_code(cell.tree, cell.source)
            self._modules[path] = Module(ChainMap({"__name__": name}))
            with self._inside(self._modules[path].scope, cell.source):
                self._block(cell.tree.body)
        return self._modules[path]

    def _assign(self, target: ast.expr, value: Any, statement: ast.AST) -> None:
        match target:
            case ast.Name(name):
                self.scope[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                plain = next((i for i, item in enumerate(targets) if isinstance(item, ast.Starred)), len(targets))
                known = value[:plain] if isinstance(value, list) else []
                for index, item in enumerate(targets):
                    self._assign(item, known[index] if index < len(known) else element(value), statement)
            case ast.Starred(inner):
                self._assign(inner, UNKNOWN, statement)
            case ast.Attribute(owner, name):
                self.set_part(self.evaluate(owner), name, value, self.place(statement))
            case ast.Subscript(owner, index):
                self.set_part(self.evaluate(owner), self.evaluate(index), value, self.place(statement))

    def _delete(self, owner: Any, key: Any, place: Place) -> None:
        if is_record(owner, "dict") and isinstance(key, str) and owner.born >= self.doubt_since:
            owner.fields.pop(key, None)
        elif is_record(owner, "dict") or isinstance(owner, list):
            self.set_part(owner, key, UNKNOWN, place)

    def _either(self, *blocks: list[ast.stmt], test: ast.expr | None = None) -> Flow:
        """Follows each of several alternative blocks and merges their variables. `test` guards the first."""
        variables = self.scope.maps[0]
        before = dict(variables)
        outcomes, flows = [], set()
        for block in blocks:
            self.tick(len(before) // 16)
            outer, self.guards = self.guards, [*self.guards, test] if test and block is blocks[0] else self.guards
            with self.in_doubt():
                flows.add(flow := self._block(block))
            self.guards = outer
            if flow is Flow.GOES_ON:
                outcomes.append(dict(variables))
            variables.clear()
            variables.update(before)
        if not outcomes:
            return Flow.RETURNS if Flow.RETURNS in flows else Flow.RAISES
        variables.update(outcomes[0])
        for outcome in outcomes[1:]:
            variables.update({name: one_of(variables.get(name, value), value) for name, value in outcome.items()})
        if Flow.RETURNS in flows:
            self.doubt_since = self.clock  # the rest of the function may not run
        return Flow.GOES_ON

    def _loop(self, body: list[ast.stmt]) -> Flow:
        outer, self.loop_since = self.loop_since, self.clock
        flow = self._either(body, [])
        self.loop_since = outer
        return flow

    def _block(self, statements: list[ast.stmt]) -> Flow:
        for statement in statements:
            if (flow := self._statement(statement)) is not Flow.GOES_ON:
                return flow
        return Flow.GOES_ON

    def _statement(self, node: ast.stmt) -> Flow:
        self.tick()
        match node:
            case ast.Expr(expression):
                self.evaluate(expression)
            case ast.Assign(targets, expression):
                value = self.evaluate(expression)
                for target in targets:
                    self._assign(target, value, node)
            case ast.AnnAssign(name_or_part, _, ast.expr() as expression):
                self._assign(name_or_part, self.evaluate(expression), node)
            case ast.AugAssign(name_or_part, op, expression):
                value = self.binary(op, old := self.evaluate(name_or_part), self.evaluate(expression), node)
                if is_record(old, "rows") and not is_record(value, "rows"):  # `+=` lengthens the old rows too
                    old.unread = self.place(node)
                elif isinstance(old, list):  # it changes under its other names too, unless it is a tuple
                    old[:] = [UNKNOWN]
                elif is_record(old, "dict"):
                    self.update(old, value, self.place(node))
                    value = old
                elif isinstance(old, UnsetField) and isinstance(name_or_part, ast.Name) and _is_collection(expression):
                    self.set_part(old, UNKNOWN, UNKNOWN, self.place(node))
                self._assign(name_or_part, value, node)
            case ast.Delete(targets):
                for target in targets:
                    if isinstance(target, ast.Subscript):
                        self._delete(self.evaluate(target.value), self.evaluate(target.slice), self.place(node))
            case ast.Import(aliases):
                for alias in aliases:
                    path = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.scope[alias.asname or path] = self._import(path)
            case ast.ImportFrom(module, aliases):
                self._import_from(module, aliases)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                self.scope[name] = Function(node, self.scope, self.source, bound=self._click_options(node))
            case ast.ClassDef(name):
                self.scope[name] = self._define_class(node)
            case ast.Global(names) | ast.Nonlocal(names):
                self._forget_outside(names)
            case ast.Return(optional):
                self._returned.append(self.evaluate(optional))
                return Flow.RETURNS
            case ast.Raise():
                return Flow.RAISES
            case _:
                return self._compound(node)
        return Flow.GOES_ON

    def _compound(self, node: ast.stmt) -> Flow:
        match node:
            case ast.If(test, body, otherwise):
                if (taken := truth(self.evaluate(test))) is None:
                    return self._either(body, otherwise, test=test)
                return self._block(body if taken else otherwise)
            case ast.For(target, items, body) | ast.AsyncFor(target, items, body):
                self._assign(target, element(self.evaluate(items)), node)
                return self._loop(body)
            case ast.While(_, body):
                return self._loop(body)
            case ast.With(contexts, body) | ast.AsyncWith(contexts, body):
                for context in contexts:
                    value = self.evaluate(context.context_expr)
                    is_file = isinstance(value, OpenFile | WrittenFile)
                    if context.optional_vars:
                        self._assign(context.optional_vars, value if is_file else UNKNOWN, node)
                return self._block(body)
            case ast.Try(body, handlers, otherwise, final):
                flow = self._block(body + otherwise)
                if flow is not Flow.RETURNS:
                    flow = self._either(*([[]] if flow is Flow.GOES_ON else []), *(each.body for each in handlers))
                self._block(final)
                return flow
            case ast.Match(_, cases):
                return self._either(*(case.body for case in cases), [])
        return Flow.GOES_ON

    def _import_from(self, name: str | None, aliases: list[ast.alias]) -> None:
        for alias in aliases:
            module = self._import(name or alias.name)
            if alias.name != "*":
                self.scope[alias.asname or alias.name] = self.attribute(module, alias.name) if name else module
            elif isinstance(module, Module):
                self.scope.update({key: value for key, value in module.scope.items() if not key.startswith("_")})

    def _forget_outside(self, names: list[str]) -> None:
        """A function that may assign to outer variables leaves them unknown to the rest of the script."""
        for name in names:
            if len(self.scope.maps) > 1:
                self.scope[name] = value = self.scope.get(name, UNKNOWN)
                owner = next((outer for outer in self.scope.maps[1:] if name in outer), self.scope.maps[-1])
                owner[name] = merge(value, UNKNOWN)
