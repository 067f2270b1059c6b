"""The shell commands of a notebook or script, one of which may start its job."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _native
from .._base_errors import InputError, UnsupportedError
from . import rewrites
from .environment import Environment
from .operators import is_constant
from .run import Run
from .source import MOST_CODE_BYTES, SHELL_CALL
from .values import Call, Fallback, Place, Symbol, is_record
from .workspace import Workspace

_STEPS_OF_LAUNCH = 64
_READ_BY_JOBS = (".py", ".sh", ".yaml", ".yml", ".json")
_MOST_SEARCHED = 1 << 16  # of a file, for the names of others; a longer one is data
_SUBPROCESS = ("os.system", *(f"subprocess.{name}" for name in ("run", "call", "check_call", "check_output", "Popen")))
# Where a command begins: after any variables and wrappers, and its program's folder.
_START = (
    r"(?:^|[;&|(]|\bthen\b|\bdo\b)[ \t]*"
    r"(?:(?:\w{1,64}=[^\s;&|(]{0,256}|env|nohup|time|exec|uv run)[ \t]+){0,16}(?:[\w./~-]{0,256}/)?"
)
# Any program whose subcommand says that it trains. The library knows which of them it follows.
_TOOL = re.compile(
    _START + r"(?P<tool>tune run|autotrain llm|mlx_lm\.lora|(?!(?:cd|ls|cat|rm|cp|mv|mkdir|echo|head|tail|wc|du) )"
    r"(?!python)[a-z][\w-]{0,64} (?:train|finetune\w*|pretrain|sft|pt|rlhf|dpo|kto|grpo|rloo|reward))(?=\s|$)",
    re.MULTILINE,
)
_PROGRAM = re.compile(
    _START + r"(?:(?P<ranks>torchrun|accelerate launch|deepspeed)|python[\d.]*|bash|sh|sbatch"
    r"|(?=[\w.-]{1,256}\.sh\b))(?P<rest>.*)",
    re.MULTILINE,
)
_TRAINS = re.compile(r"Trainer\(|\.backward\(|\.fit\(|--learning_rate|--per_device_train")
_NAMED_TRAINING = re.compile(r"train|tun(e|ing)|sft|dpo|grpo|verl\.", re.IGNORECASE)
_NAMED_CHORE = re.compile(r"prep|process|tokeniz|download|convert|merge|export|upload|eval|plot|infer", re.IGNORECASE)


class Launch(NamedTuple):
    text: str
    place: Place
    is_sure: bool  # it is known to train, and not only named as if it did
    tool: str
    setup: str  # the variables and the folder that it inherits, as shell code
    files: dict[bytes, bytes]
    unknown_files: dict[str, Place]
    further_model: Place | None
    rewritten: dict[str, Place]  # the files that it may read, and that were changed before it


def _word(value: Any) -> str:
    """A Python value as the shell gets it. To the reader of shell scripts, `$(...)` is not known."""
    return str(value) if is_constant(value) and not isinstance(value, list) else "$(a value of the notebook)"


class Launches:
    def __init__(self, files: Workspace, environment: Environment) -> None:
        self._files = files
        self._environment = environment
        self.all: list[Launch] = []

    def call(self, run: Run, callee: Symbol, call: Call, model: Callable[[], Place | None]) -> None:
        """`model` tells where the notebook has loaded one, which stays on the card beside a job that it starts."""
        command, *values = call.values() or [None]
        if callee.path == SHELL_CALL:  # IPython fills in `{expression}` and `$variable`, and leaves others to the shell
            pairs = zip(values[::2], values[1::2], strict=False)
            known = {
                piece: value
                for piece, value in pairs
                if piece and isinstance(piece, str) and not isinstance(value, Symbol)
            }
            pieces = "|".join(re.escape(piece) + (r"\b" if piece[0] == "$" else "") for piece in known)
            if pieces and isinstance(command, str):
                command = re.sub(pieces, lambda piece: _word(known[piece[0]]), command)
        elif callee.path == "os.chdir" and isinstance(command, str):
            self._files.change_directory(command)
            return
        elif callee.path in rewrites.COPIERS:
            source, target = (call.named("src", "dst").get(name, (None,))[0] for name in ("src", "dst"))
            if isinstance(target, str):
                for name in rewrites.copied_to([source] if isinstance(source, str) else [], target):
                    self._files.rewrite(name, call.place)
            return
        elif callee.path not in _SUBPROCESS:
            return
        elif isinstance(command, list):
            words = ["python" if word == Symbol("sys.executable") else word for word in command]
            command = " ".join(shlex.quote(word) if isinstance(word, str) else _word(word) for word in words)
        if isinstance(command, str):
            self.add(run, command, call.place, model(), call.keyword("env"), call.keyword("cwd"))

    def add(
        self, run: Run, text: str, place: Place, model: Place | None, variables: Any = None, folder: Any = None
    ) -> None:
        start = folder if isinstance(folder, str) else "."
        self._add_if_launch(run, text, place, model, variables, start)
        self._note_writes(run, text.replace("\\\n", " "), start, place)  # the library sees those of a launch itself

    def _add_if_launch(
        self, run: Run, text: str, place: Place, model: Place | None, variables: Any, start: str
    ) -> None:
        joined = text.replace("\\\n", " ")
        tool = _TOOL.search(joined)
        is_sure = True if tool else self._trains(run, joined)
        if is_sure is None:
            return
        exported = self._environment.all_set()
        if is_record(variables, "dict"):
            exported |= {name: part.value for name, part in variables.fields.items()}
        setup = "".join(
            f"export {name}={shlex.quote(value) if isinstance(value, str) else _word(value)}; "
            for name, value in exported.items()
            if name.isidentifier() and not isinstance(value, Fallback)
        )
        directory = posixpath.join(self._files.directory, start) if start != "." else self._files.directory
        setup += f"cd {shlex.quote(directory)}; " if directory != "." else ""
        files = self._files.known_files(), self._files.unknown_files()
        run.tick(_STEPS_OF_LAUNCH + len(exported) + len(files[0]))
        rewritten = self._files.rewritten_among(self._names_reached(run, joined, start))
        self.all.append(Launch(text, place, is_sure, tool["tool"] if tool else "", setup, *files, model, rewritten))

    def _note_writes(self, run: Run, text: str, start: str, place: Place) -> None:
        scripts = [self._code_of(name) for name in sorted(rewrites.names_in(text)) if name.endswith(".sh")]
        for code in (text, *scripts):
            run.tick(1 + len(code) // 16)
            for name in rewrites.files_written(code):
                self._files.rewrite(name if name == "*" else posixpath.join(start, name), place)

    def _names_reached(self, run: Run, text: str, start: str) -> list[str]:
        """The code and configs that a command names, and those that they name in turn."""
        if not self._files.has_rewritten():
            return []
        folders = {start, *(posixpath.join(start, name) for name in re.findall(r"\bcd +([\w./-]+)", text))}
        reached: list[str] = []
        texts = [text]
        for each in texts:
            run.tick(1 + len(each) * len(folders) // 64)
            names = {posixpath.join(folder, name) for name in rewrites.names_in(each) for folder in folders}
            for name in sorted(names.difference(reached)):
                if name.endswith(_READ_BY_JOBS):
                    run.tick(_STEPS_OF_LAUNCH)
                    reached.append(name)
                    texts.append(self._code_of(name)[:_MOST_SEARCHED])
        return reached

    def _trains(self, run: Run, text: str, depth: int = 0) -> bool | None:
        """True if it does, False if only its names say so, and None if nothing does."""
        found = None
        for program in _PROGRAM.finditer(text):
            words = program["rest"].split()
            module = words[words.index("-m") + 1 :] if "-m" in words else []
            script = next((word for word in words if word.endswith((".py", ".sh"))), next(iter(module), ""))
            code = self._code_of(script)
            run.tick(1 + len(code) // 64)
            if script.endswith(".sh") and depth < 2 and (_TOOL.search(code) or self._trains(run, code, depth + 1)):
                return True
            if _TRAINS.search(program["rest"]) or _TRAINS.search(code):
                return True
            name = posixpath.basename(script)
            if (program["ranks"] or _NAMED_TRAINING.search(name)) and script and not _NAMED_CHORE.search(name):
                found = False
        return found

    def _code_of(self, script: str) -> str:
        if (written := self._files.text_of(script)) is not None:
            return written.replace("\\\n", " ")
        path = self._files.folder / self._files.directory / script
        is_there = bool(script) and self._files.is_file(path)
        return self._files.read_bytes(path, MOST_CODE_BYTES).decode(errors="replace") if is_there else ""

    def job(self) -> Launch | None:
        return max(self.all, key=lambda launch: launch.is_sure, default=None)


def add_launch(request: _native.Request, launch: Launch) -> None:
    for path, place in launch.unknown_files.items():
        if posixpath.basename(path) in re.split(r"""[\s=/"']""", launch.text):
            raise InputError(
                f"{place}: what is written to {path!a} is not known without running the script, and the command at "
                f"{launch.place} reads it; write the file, and give that command alone"
            )
    request.add_written(launch.files)
    text = "\n" * max(launch.place.line - 1, 0) + launch.setup + launch.text
    try:
        request.add_shell(text.encode(errors="replace"), os.fsencode(launch.place.source))
    except InputError as error:
        if not (launch.tool and "no command in it starts a job" in str(error)):
            raise
        reason = f"training with `{launch.tool}` is not modelled"
        raise UnsupportedError(f"{launch.place}: {reason}", refusals=[{"key": "tool", "reason": reason}]) from None
    rewrites.report(request, launch.rewritten)
    for path, place in launch.unknown_files.items():  # another file may name it
        if path.endswith((".py", ".sh", ".yaml", ".yml")) or re.search(r"(ds|deepspeed|zero|fsdp).*\.json$", path):
            message = f"{place}: what is written to {path!a} is not known without running the script"
            request.add_notice("script-unresolved", message, "")
