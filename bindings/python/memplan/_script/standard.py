"""Handles a script's calls of the standard library, torch and the launchers."""

from __future__ import annotations

import dataclasses
from typing import Any

from . import documents, operators, tokenizers
from .documents import OpenFile, WrittenFile
from .environment import Environment
from .observed import Observed
from .parsers import CommandLine
from .run import Run
from .values import (
    UNKNOWN,
    Bounded,
    Call,
    Fallback,
    Function,
    LeftToCommand,
    OwnCard,
    Place,
    Record,
    Submodule,
    Symbol,
    truth,
)
from .workspace import Workspace


class Standard:
    def __init__(self, seen: Observed, command_line: CommandLine, environment: Environment, files: Workspace) -> None:
        self._seen = seen
        self._command_line = command_line
        self._environment = environment
        self._files = files
        self._opened: set[str] = set()  # files that are open for writing, and still empty

    def set_variable(self, run: Run, name: str, value: Any, place: Place) -> None:
        self._seen.set(run, f"env.{name}", value, place)
        self._environment.set(name, UNKNOWN if run.doubt_since else value)

    def call(self, run: Run, callee: Symbol, call: Call) -> Any:
        values = call.values()
        match callee.path, values:
            case "dataclasses.replace" | "copy.replace" | "copy.copy" | "copy.deepcopy", [Record() as original]:
                return self._changed_copy(run, original, call)
            case _, [Record("model") as original] if callee.name == "create_reference_model" and not call.keywords:
                return self._changed_copy(run, original, call)
            case "dict" | "types.SimpleNamespace" | "argparse.Namespace", [] | [_]:
                record = Record("dict", call.place, run.clock)
                for other in (*values, run.new_record("dict", call)):
                    run.update(record, other, call.place)
                return record
            case "vars" | "dataclasses.asdict", [Record() as record]:
                return record
            case "dataclasses.field", []:
                factory = call.keyword("default_factory")
                if isinstance(factory, Function):
                    return run.invoke(factory, Call(call.place, [], {}))
                return call.keyword("default", UNKNOWN)
            case "open", [str(name), *mode]:
                return self._open(run, name, call.keyword("mode", next(iter(mode), "r")), call.place)
            case writer, [document, WrittenFile() as target, *_] if writer in documents.WRITERS:
                self._write(run, target, documents.dump(run, document), call.place)
                return None
            case dumper, [document] if dumper in documents.DUMPERS and "stream" not in call.keywords:
                return operators.bounded(documents.dump(run, document) or UNKNOWN)
            case loader, [str(text), *_] if loader in documents.LOADERS:
                return documents.load_text(run, text, loader, call.place)
            case loader, [OpenFile() as file, *_] if loader in documents.LOADERS:
                return documents.load(run, self._seen, file, loader, self._files, call.place)
            case "functools.partial", [Function(bound=None) as function, *_]:
                return dataclasses.replace(function, bound=call._replace(positional=call.positional[1:]))
            case "len", [Record("tokenizer") as tokenizer]:
                return tokenizers.size(tokenizer)
            case "list" | "set" | "sorted", [Bounded() as items]:
                return items
            case "list" | "enumerate" | "reversed", [Submodule() as modules]:
                return modules
            case "getattr", [Symbol("torch"), LeftToCommand() as dtype]:
                return dtype
            case "os.path.abspath" | "os.path.realpath", [str(path)] if path.startswith("/"):
                return path
            case "getattr", [owner, str(name), *_]:
                return run.attribute(owner, name)
            case "setattr" | "object.__setattr__", [owner, name, value]:
                run.set_part(owner, name, value, call.place)
                return None
            case "os.environ.setdefault", [str(name), value]:
                if name not in self._environment:
                    self._seen.set(run, f"env.{name}", value, call.place)
                    self._environment.set(name, UNKNOWN if run.doubt_since else self._environment.get(name, value))
                return self._environment.get(name)
            case "os.putenv", [str(name), value]:
                self.set_variable(run, name, value, call.place)
            case ("os.environ.get" | "os.getenv", ["LOCAL_RANK", *_]) | ("int", [OwnCard()]):
                return OwnCard()
            case "os.environ.get" | "os.getenv", [str(name), *default]:
                return self._environment.get(name, call.keyword("default", next(iter(default), None)))
            case "torch.cuda.set_per_process_memory_fraction", _ if values[:1] != [1]:
                self._seen.set(run, "allocator_limit", UNKNOWN, call.place)
            case "torch.cuda.current_device", []:
                return OwnCard()
            case "torch.cuda.is_available", []:
                return True
            case "torch.device", [str(device)]:
                return device
            case "fire.Fire" | "typer.run", [Function() as function]:
                run.invoke(function, self._command_line.call_from_command(function, call.place))
                return None
            case "accelerate.notebook_launcher", _:
                self._seen.set(run, "launcher", "torchrun", call.place)
                self._seen.set(run, "num_processes", call.keyword("num_processes", UNKNOWN), call.place)
        return UNKNOWN if call.keywords else operators.with_fallbacks(operators.call_builtin, callee.path, *values)

    def _open(self, run: Run, name: str, mode: Any, place: Place) -> Any:
        if mode in ("r", "rt", "rb"):
            return OpenFile(name)
        self._files.write(name, None, place)
        if mode not in ("w", "wt", "w+") or (run.doubt_since and self._files.is_file(self._files.folder / name)):
            return UNKNOWN
        self._opened.add(name)
        return WrittenFile(name, run.doubt_since)

    def _write(self, run: Run, file: WrittenFile, text: Any, place: Place) -> None:
        is_known = isinstance(text, str) and run.doubt_since == file.doubt_since
        self._files.write(file.name, text if is_known else None, place, append=file.name not in self._opened)
        self._opened.discard(file.name)

    def hand_over(self, call: Call) -> None:
        """Code that is not read may write anything to a file that it gets."""
        for value, place in (*call.positional, *call.keywords.values()):
            if isinstance(value, WrittenFile):
                self._files.write(value.name, None, place)
                self._opened.discard(value.name)

    def _changed_copy(self, run: Run, original: Record, call: Call) -> Record:
        run.tick(len(original.fields))
        copy = dataclasses.replace(original, born=run.clock, fields=dict(original.fields))
        run.update(copy, run.new_record("dict", call), call.place)
        if original in self._seen.records:
            copy.place = call.place
            self._seen.records.append(copy)
        return copy

    def call_method(self, run: Run, owner: Any, name: str, call: Call) -> Any:
        if isinstance(owner, OpenFile):
            return owner if name == "read" else UNKNOWN
        if isinstance(owner, str) and name in ("resolve", "absolute") and owner.startswith("/"):  # a Path
            return owner
        if isinstance(owner, str) and name in ("open", "read_text", "write_text"):
            mode = call.keyword("mode", next(iter(call.values()), "r"))
            owner = self._open(run, owner, {"read_text": "r", "write_text": "w"}.get(name, mode), call.place)
            if name != "write_text" or not isinstance(owner, WrittenFile):
                return owner
        if isinstance(owner, WrittenFile):
            if name not in ("close", "flush"):
                self._write(run, owner, next(iter(call.values()), None), call.place)
            return UNKNOWN
        if isinstance(owner, str | Fallback):
            return operators.with_fallbacks(operators.call_text_method, owner, name, *call.values())
        if isinstance(owner, list):
            if name not in ("copy", "count", "index"):
                more: Any = call.values() if name == "append" else next(iter(call.values()), None)
                certain = name in ("append", "extend") and isinstance(more, list) and not run.doubt_since
                owner[:] = owner + more if certain and len(owner + more) <= operators.LONGEST else [UNKNOWN]
            return list(owner) if name == "copy" else UNKNOWN
        return self._dict_method(run, owner, name, call)

    def _dict_method(self, run: Run, record: Record, name: str, call: Call) -> Any:
        match name, call.values():
            case "update", others:
                for other in (*others, run.new_record("dict", call)):
                    run.update(record, other, call.place)
            case "clear" | "popitem" | "__setitem__" | "__delitem__", _:
                run.update(record, UNKNOWN, call.place)
            case "copy", []:
                return Record("dict", call.place, run.clock, dict(record.fields), unread=record.unread)
            case "get" | "pop" | "setdefault", [str(key), *default]:
                fallback = UNKNOWN if record.unread or truth(record) is None else next(iter(default), None)
                value = record.get(key, fallback)
                if name != "get":
                    run.store(record, key, None if name == "pop" else value, call.place)
                return value
        return UNKNOWN
