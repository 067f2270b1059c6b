"""The length of a row of text, tokenized as TRL would."""

from __future__ import annotations

import io
import json
import os
import string
from collections.abc import Mapping
from typing import Any

from .._base_errors import InputError
from .._files import Files
from .._optional import require
from .tokens import Counted

_ROLES = {"human": "user", "gpt": "assistant"}  # ShareGPT's names
_SIGNS = (string.digits + string.punctuation).encode()
Text = str | list[dict[str, Any]]  # plain, or a conversation


def rough_size(value: Any) -> int:
    """In bytes, with a digit or a sign as four, since it is often a token by itself."""
    if isinstance(value, Mapping):  # only the longer of a pair sets the width
        pair = [rough_size(value.get(name)) for name in ("chosen", "rejected")]
        return sum(map(rough_size, value.values())) - min(pair)
    if isinstance(value, list):
        return sum(map(rough_size, value))
    text = value.encode(errors="replace") if isinstance(value, str) else b""
    return 4 * len(text) - 3 * len(text.translate(None, _SIGNS))


def _turn(message: Any) -> dict[str, Any]:
    if not isinstance(message, Mapping):
        raise InputError(f"expected a message with a role and content, not {str(message)[:40]!r}")
    if "from" in message:
        return {"role": _ROLES.get(message["from"], message["from"]), "content": message.get("value")}
    return {key: value for key, value in message.items() if value is not None}


def _as_text(value: Any) -> Text:
    if isinstance(value, Mapping):
        return [_turn(value)]
    return list(map(_turn, value)) if isinstance(value, list) else str(value)


def _joined(prompt: Text, answer: Text) -> Text:
    if isinstance(prompt, str):
        return prompt + answer if isinstance(answer, str) else answer  # such an answer repeats its prompt
    return prompt + ([{"role": "assistant", "content": answer}] if isinstance(answer, str) else answer)


def _load(name: str | os.PathLike[str], files: Files) -> Any:
    if files.is_confined:  # transformers would read whatever the name, or the tokenizer's own files, lead to
        raise InputError("a confined call loads no tokenizer: pass one that is loaded, or rows that are tokenized")
    try:
        return require("transformers", "Tokenizing").AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the tokenizer {os.fspath(name)}: {str(error).splitlines()[0]}") from None


class TextCounter:
    def __init__(self, tokenizer: Any, chat_template: str | None, text_field: str, files: Files) -> None:
        loaded = _load(tokenizer, files) if isinstance(tokenizer, str | os.PathLike) else tokenizer
        self._tokenizer = getattr(loaded, "tokenizer", loaded)  # a processor has one
        if chat_template and "{" not in chat_template:
            try:
                files.copy(chat_template, (content := io.BytesIO()).write)
                chat_template = content.getvalue().decode("utf-8-sig")
            except (InputError, UnicodeError) as error:
                raise InputError(f"cannot read the chat template: {error}") from None
        self._chat_template = chat_template
        self._text_field = text_field

    def count(self, row: Any) -> Counted:
        if not isinstance(row, Mapping):
            row = {self._text_field: row}
        if "instruction" in row and row.get(self._text_field):  # TRL takes the text, and the tools Alpaca's columns
            as_alpaca = {name: value for name, value in row.items() if name != self._text_field}
            as_text = self.count(row[self._text_field])
            return as_text if as_alpaca.get("output") is None else max(as_text, self.count(as_alpaca))
        prompt, answers = self._parts(row)
        tools = row.get("tools") or None
        wholes = [self._tokens(_joined(prompt, answer), tools, ends=True) for answer in answers]
        start = self._tokens(prompt, tools, ends=False) if prompt else wholes[-1] if len(wholes) > 1 else []
        return Counted(max(map(len, wholes)), len(os.path.commonprefix([start, *wholes])))

    def _parts(self, columns: Mapping[str, Any]) -> tuple[Text, list[Text]]:
        """A row's prompt, which may be empty, and what follows it: one answer or two."""
        row = {name: value for name, value in columns.items() if value is not None}
        prompt: Text = _as_text(row.get("prompt", ""))
        if "instruction" in row:  # Alpaca's columns
            asked = "\n".join(filter(None, (str(row["instruction"]), str(row.get("input", "")))))
            earlier = [text for pair in row.get("history") or () for text in pair]
            prompt = [{"role": "system", "content": row["system"]}] if row.get("system") else []
            prompt += [
                {"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate([*earlier, asked])
            ]
        talk = row.get("messages", row.get("conversations"))
        if "chosen" in row and "rejected" in row:
            return prompt or _as_text(row.get("conversations", "")), [
                _as_text(row["chosen"]),
                _as_text(row["rejected"]),
            ]
        if self._text_field != "text" and self._text_field in row:
            return "", [_as_text(row[self._text_field])]
        if prompt and (answer := row.get("completion", row.get("output"))) is not None:
            return prompt, [_as_text(answer)]
        if (whole := row.get(self._text_field) if talk is None else talk) is not None:
            return "", [_as_text(whole)]
        if empty := [name for name in columns if name not in row]:
            raise InputError(f"it has no value for {', '.join(empty)}")
        if len(row) == 1 and ";" in next(iter(row)):
            raise InputError("its columns are separated by semicolons; save it with commas")
        raise InputError(
            f"expected `{self._text_field}`, `messages`, `prompt` and `completion`, `chosen` and `rejected`, or "
            f"`instruction` and `output`; it has {', '.join(row) or 'no values'}"
        )

    def _tokens(self, text: Text, tools: Any, ends: bool) -> list[int]:
        tokenizer = self._tokenizer
        if isinstance(text, str):
            end = tokenizer.eos_token or ""
            return list(tokenizer(text + end if ends and not text.endswith(end) else text, verbose=False)["input_ids"])
        try:
            rendered = tokenizer.apply_chat_template(
                text,
                tools=json.loads(tools) if isinstance(tools, str) else tools,
                chat_template=self._chat_template,
                add_generation_prompt=not ends,
                tokenize=False,
            )
        except Exception as error:  # a template may raise anything
            raise InputError(f"the chat template fails: {str(error).splitlines()[0]}") from None
        return list(tokenizer(rendered, add_special_tokens=False, verbose=False)["input_ids"])
