"""The files that a script changes by shell commands or by copying. What they then hold is not followed."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator

from .. import _native
from .values import Place

COPIERS = ("os.rename", "os.replace", *(f"shutil.{name}" for name in ("copy", "copy2", "copyfile", "move")))

_EDITORS = ("sed", "gsed", "perl", "yq", "awk", "gawk")
_COPYING = ("cp", "mv", "ln", "install", "rsync", "scp")
_BEFORE_PROGRAM = re.compile(r"\w+=.*|sudo|env|time|nohup|if|then|else|do|[{!]")
_IN_PLACE = re.compile(r"-[A-Za-z0-9]*i.*|--in-?place.*")


def _commands(text: str) -> Iterator[list[str]]:
    for line in text.splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            words = list(lexer)
        except ValueError:  # a quote that spans lines
            words = re.findall(r"[<>]+|[^\s<>'\"]+", line)
        command: list[str] = []
        for word in (*words, ";"):
            if not command and word.startswith("#"):
                break
            if word and not word.strip(";&|()"):
                yield command
                command = []
            elif command or not _BEFORE_PROGRAM.fullmatch(word):
                command.append(word)


def copied_to(sources: list[str], target: str) -> list[str]:
    """The target may be a file or a folder."""
    return [target, *(posixpath.join(target, posixpath.basename(source)) for source in sources)]


def _written_by(words: list[str]) -> list[str]:
    program, *rest = words
    program = posixpath.basename(program)
    operands = [word for word in rest if not word.startswith("-")]
    if program in _EDITORS and any(map(_IN_PLACE.fullmatch, rest)):
        is_unknown = not operands[1:] or "$" in operands[-1] or operands[-1] == "{}"
        return ["*"] if is_unknown else operands[1:]
    if program in ("find", "xargs") and (at := next((at for at, word in enumerate(words) if word in _EDITORS), 0)):
        return ["*"] if any(map(_IN_PLACE.fullmatch, words[at:])) else []
    if program in ("tee", "sponge"):
        return operands
    if program == "patch" or words[:2] == ["git", "apply"]:
        return operands[:1] if program == "patch" and operands and "-i" not in rest else ["*"]
    if program in _COPYING and operands:
        return copied_to(operands[:-1], operands[-1])
    if program in ("curl", "wget"):
        return [name for option, name in zip(rest, rest[1:], strict=False) if option in ("-o", "-O", "--output")]
    return []


def files_written(text: str) -> Iterator[str]:
    """Patterns of the paths that shell code may write to."""
    folder = "."
    for command in _commands(text):
        words, targets, parts = [], [], iter(command)
        for word in parts:
            if not word or word.strip("<>&|"):
                words.append(word)
            elif (name := next(parts, "")) and ">" in word:
                targets.append(name)
                if words and words[-1] in ("1", "2"):
                    words.pop()
        if words[:1] == ["cd"]:
            folder = posixpath.join(folder, words[-1])
        for name in targets + (_written_by(words) if words else []):
            yield name if name == "*" else posixpath.join(folder, name)


def names_in(text: str) -> set[str]:
    """Whatever in a command, a config or code may be the path of a file."""
    names = set(re.findall(r"[\w./~+-]+", text))
    modules = re.findall(r"(?:\bimport|\bfrom|-m) +([\w.]+)", text)
    return names | {module.replace(".", "/") + ".py" for module in modules}


def report(request: _native.Request, rewritten: dict[str, Place]) -> None:
    for name, place in rewritten.items():
        message = (
            f"{place}: the script changes {name!a} before using it, and the answer is for that file without the "
            "change; write the file as it is to be used"
        )
        request.add_notice("file-rewritten", message, "", unknown=f"what is written at {place}")
