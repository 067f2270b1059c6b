"""How bytes become text: a byte-order mark decides, and nothing is guessed."""

import json
import re

import pytest
from jobs import TINY

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
# U+0A0A holds a line feed's byte in UTF-16, and the last one takes two of its code units.
NAME = "é\u0a0a\u0100\u0a0a€\U0001f600"
RECIPE = f"model: gpt2\r\nmax_length: 96\r\n{NAME}: 1\r\n"
NOT_UTF8 = [b"\xe9", b"\xe2\x96", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf8\x88\x80\x80\x80", b"\0"]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="job.yaml"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


def as_argument(content):
    return content.decode(errors="surrogateescape")


@pytest.mark.parametrize("encoding", MARKED)
def test_a_mark_decides(memplan, saved, encoding):
    plain = memplan.estimate(saved(RECIPE.encode()))
    assert any(NAME in finding["message"] for finding in plain["findings"])
    assert memplan.estimate(saved(("\ufeff" + RECIPE).encode(encoding))) == plain


@pytest.mark.parametrize("encoding", MARKED)
def test_a_marked_file_may_hold_a_broken_character(memplan, saved, encoding):
    content = ("\ufeff" + RECIPE.replace(NAME, "a\ud800b")).encode(encoding, "surrogatepass") + b"\n"
    result = memplan.estimate(saved(content))
    assert any(re.search("job.yaml:3: a\ufffd+b: ", finding["message"]) for finding in result["findings"])


@pytest.mark.parametrize("encoding", MARKED[1:])
def test_no_encoding_is_guessed(memplan, saved, encoding):
    assert "job.yaml:1: is not UTF-8" in memplan.refusal("estimate", saved("model: gpt2\n".encode(encoding)))


@pytest.mark.parametrize("stray", NOT_UTF8)
def test_a_stray_byte_is_named_by_its_line(memplan, saved, stray):
    path = saved("model: gpt2\r\n# é\r# ".encode() + stray)
    assert "job.yaml:3: is not UTF-8 text; save it as UTF-8" in memplan.refusal("estimate", path)


@pytest.mark.parametrize("stray", NOT_UTF8[:-1])
def test_a_message_escapes_what_is_not_utf8(memplan, stray):
    escaped = "".join(f"\\x{byte:02x}" for byte in stray)
    assert f"é{escaped}.yaml: cannot be read" in memplan.refusal("estimate", f"é{as_argument(stray)}.yaml")
    assert "is not UTF-8" in memplan.refusal("estimate", "--gpu", as_argument(stray))


@pytest.mark.parametrize("encoding", MARKED[:3])
def test_one_mark_serves_a_whole_batch(memplan, encoding):
    lines = (json.dumps(TINY | {"id": NAME}, ensure_ascii=False) + "\r\n") * 3
    marked = as_argument(("\ufeff" + lines).encode(encoding))
    assert memplan.output("batch", input=marked) == memplan.output("batch", input=lines)


@pytest.mark.parametrize("stray", NOT_UTF8)
def test_a_log_may_hold_any_bytes(memplan, saved, stray):
    log = saved(b" 10%|" + stray + b"\rCUDA out of memory. Tried to allocate 3.91 GiB.", "log")
    assert "3.91 GiB" in memplan.output("explain", log)
