"""What a script's own option parsers would make of its command: argparse, HfArgumentParser, TrlParser and Fire."""

from __future__ import annotations

import ast
import re
from typing import Any

from .. import _native
from . import operators
from .values import UNKNOWN, Call, Field, Function, LeftToCommand, Place, Record, Symbol, is_record

_TRUTH = {"true": True, "t": True, "yes": True, "y": True, "1": True}
_TRUTH |= {"false": False, "f": False, "no": False, "n": False, "0": False}
_OPTION = re.compile(r"--?[A-Za-z_]")
_ABSENT = object()
_CLICK_UNREAD = {"callback", "count", "envvar", "flag_value", "multiple", "nargs", "prompt"}


def _typed(value: Any, type_name: str) -> Any:
    """Converts a word of the command to the option's declared type."""
    if isinstance(value, list):
        return [_typed(item, type_name) for item in value]
    if isinstance(value, dict):
        return UNKNOWN
    if not isinstance(value, str) or type_name == "str":
        return value
    if type_name == "bool":
        return _TRUTH.get(value.lower(), UNKNOWN)
    if type_name in ("int", "float"):
        return operators.call_builtin(type_name, value)
    try:  # with no declared type, it is read as a Python literal
        literal = ast.literal_eval(value[: operators.LONGEST])
    except (ValueError, SyntaxError, TypeError, MemoryError):
        return _TRUTH[value] if value in ("true", "false") else value
    return operators.bounded(literal) if operators.is_constant(literal) else UNKNOWN


def _annotated_type(node: ast.AST) -> str:
    annotation = getattr(node, "annotation", None)
    names = re.findall(r"\w+", ast.unparse(annotation)) if annotation else []
    return next((name for name in names if name in ("bool", "int", "float", "str")), "")


class CommandLine:
    """The words after the script's name, and what the request was given before it, such as a recipe's keys."""

    def __init__(self, script: str, words: list[str], given: dict[str, Any]) -> None:
        self.declared: list[str] = []  # the names of the script's own options
        self.argv: list[Any] = [operators.bounded(word) for word in (script, *words)]
        self.may_take_any = False  # a library's dataclass is parsed, or the words are read in another way
        self.given = given
        self._options: dict[str, list[str]] = {}
        self._operands: list[str] = []
        values = self._operands
        for word in words:
            if _OPTION.match(word):
                flag, equals, value = word.partition("=")
                values = self._options[flag.lstrip("-").replace("-", "_")] = [value] if equals else []
            else:
                values.append(word)

    def _find(self, name: str, several: bool = False) -> Any:
        if name in self._options:
            words = self._options[name]
            return words if several else words[0] if words else True
        return self.given.get(name, _ABSENT)

    def undeclared(self) -> list[str]:
        """The options of the command that no parser of the script takes. argparse accepts abbreviations too."""
        if self.may_take_any:
            return []
        return [name for name in self._options if not any(known.startswith(name) for known in self.declared)]

    def library_option(self, name: str) -> Any:
        """An option of one of the libraries' own dataclasses."""
        kind, setting = _native.describe_key(name)
        if kind == "setting":  # the request has read it already, and knows its type
            spellings = [key for key in self.given if _native.describe_key(key) == (kind, setting)]
            if spellings and not isinstance(value := self.given[spellings[-1]], dict):
                return value
        value = self._find(name)
        if value is _ABSENT and name == "resume_from_checkpoint":
            return None
        return LeftToCommand(name) if value is _ABSENT or kind == "group" else _typed(value, "")

    def parse_dataclass(self, cls: Any, place: Place, clock: int) -> Any:
        self.may_take_any |= not is_record(cls, "class") or bool(cls.class_name)
        if isinstance(cls, Symbol):
            return Record("options", place, clock, class_name=cls.name)
        if not is_record(cls, "class"):
            return UNKNOWN
        options = Record("options", place, clock, dict(cls.fields), cls.class_name)
        for name, (_, declared) in cls.fields.items():
            if not isinstance(declared.node, ast.AnnAssign):
                continue
            self.declared += [name, f"no_{name}"]
            several = "list" in ast.unparse(declared.node.annotation).lower()
            if (value := self._find(name, several)) is not _ABSENT:
                options.fields[name] = Field(_typed(value, _annotated_type(declared.node)), declared)
            elif f"no_{name}" in self._options:
                options.fields[name] = Field(False, declared)
        return options

    def add_argument(self, parser: Record, call: Call) -> None:
        flags = [flag for flag in call.values() if isinstance(flag, str)]
        if not flags:
            parser.unread = call.place
            self.may_take_any = True
            return
        names = [flag.lstrip("-").replace("-", "_") for flag in sorted(flags, key=lambda flag: flag[:2] != "--")]
        name = call.keyword("dest", names[0])
        self.declared += names + [f"no_{each}" for each in names]
        if isinstance(name, str):
            value = self._argument(names, call) if flags[0].startswith("-") else self._operand(call)
            if value is not _ABSENT or name not in parser.fields:
                action = call.keyword("action")
                default: Any = False if action == "store_true" else True if action == "store_false" else None
                default = UNKNOWN if call.keyword("required") or call.unread else call.keyword("default", default)
                parser.fields[name] = Field(self._converted(default if value is _ABSENT else value, call), call.place)

    def _operand(self, call: Call) -> Any:
        return self._operands.pop(0) if self._operands else _ABSENT if "default" in call.keywords else UNKNOWN

    def _argument(self, names: list[str], call: Call) -> Any:
        action = call.keyword("action", "store")
        if isinstance(action, Symbol) and any(f"no_{name}" in self._options for name in names):
            return False  # BooleanOptionalAction
        several = call.keyword("nargs", "?") != "?"
        value = next((value for name in names if (value := self._find(name, several)) is not _ABSENT), _ABSENT)
        if value is _ABSENT or action == "store":
            return value
        if action == "store_true" or isinstance(action, Symbol):
            return value is not False
        return value is False if action == "store_false" else UNKNOWN

    @staticmethod
    def _converted(value: Any, call: Call) -> Any:
        kind = call.keyword("type", Symbol("str"))
        if not isinstance(value, str | list):
            return value
        if kind == Symbol("bool"):
            return bool(value)  # as argparse does with type=bool, so "False" is true
        if isinstance(kind, Symbol) and kind.name in ("int", "float", "str", "Path"):
            return _typed(value, "str" if kind.name == "Path" else kind.name)
        return _typed(value, "bool") if isinstance(value, str) else UNKNOWN  # a converter of the script's own

    def call_from_command(self, function: Function, place: Place) -> Call:
        """The call that Fire or Typer makes."""
        keywords = {}
        self.may_take_any |= function.node.args.kwarg is not None
        for parameter in function.node.args.args + function.node.args.kwonlyargs:
            self.declared.append(parameter.arg)
            if (value := self._find(parameter.arg)) is not _ABSENT:
                keywords[parameter.arg] = Field(_typed(value, _annotated_type(parameter)), place)
        return Call(place, [], keywords)

    def click_parameter(self, kind: str, call: Call) -> dict[str, Field]:
        """The keyword that click's `option` or `argument` passes to the function."""
        words = [word for word in call.values() if isinstance(word, str)]
        if not words:
            return {}
        words.sort(key=lambda word: (word[:1] == "-", word[:2] != "--"))  # as click picks the parameter's name
        spellings = [[side.strip(" -").replace("-", "_") for side in word.split("/")] for word in words]
        self.declared += [name for sides in spellings for name in sides]
        is_switch = call.keyword("is_flag") is True or any(len(sides) > 1 for sides in spellings)
        default = call.keyword("default", False if is_switch else UNKNOWN if call.keyword("required") else None)
        found = (value for sides in spellings if (value := self._find(sides[0])) is not _ABSENT)
        value = self._operand(call) if kind == "argument" else next(found, _ABSENT)
        if call.unread or call.keywords.keys() & _CLICK_UNREAD or isinstance(default, Function):
            value = UNKNOWN
        elif any(name in self._options for sides in spellings for name in sides[1:]):
            value = False
        elif value is _ABSENT:
            value = default
        elif is_switch and default is True and all(len(sides) == 1 for sides in spellings):
            value = UNKNOWN  # click's releases disagree on the value of a given flag whose default is True
        told = call.keyword("type", Symbol(type(default).__name__))
        return {spellings[0][0].lower(): Field(_typed(value, getattr(told, "name", "").lower()), call.place)}
