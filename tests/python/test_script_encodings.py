"""How the bytes of a script, a notebook and a script's own config file become text."""

import json
from pathlib import Path

import memplan
import pytest
from samples import given
from script_samples import IMPORTS, unresolved

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
UNMARKED = ["cp1252", "utf-16-le", "utf-32-be"]
CODE = IMPORTS + "SFTTrainer(NAME, args=SFTConfig('é', max_length=96))\n"
NOTEBOOK = json.dumps({"cells": [{"cell_type": "code", "source": CODE}]}, ensure_ascii=False)
CONFIG = '{"name": "é", "length": 96}'


def saved(path: Path, text: str, encoding: str) -> Path:
    path.write_bytes(text.encode(encoding))
    return path


def loading_config(folder: Path, loader: str, length: str = "c['length']") -> Path:
    library = pytest.importorskip(loader.partition(".")[0]).__name__
    code = f"import {library}\nc = {loader}(open('c.cfg'))\nSFTTrainer(NAME, args=SFTConfig(max_length={length}))"
    return saved(folder / "train.py", IMPORTS + code, "utf-8")


@pytest.mark.parametrize("encoding", MARKED)
@pytest.mark.parametrize(("name", "text"), [("a.py", CODE), ("a.ipynb", NOTEBOOK)], ids=["script", "notebook"])
def test_a_byte_order_mark_decides(tmp_path: Path, name: str, text: str, encoding: str) -> None:
    assert given(memplan.estimate(saved(tmp_path / name, "\ufeff" + text, encoding)))["max_length"] == 96


@pytest.mark.parametrize("encoding", UNMARKED)
@pytest.mark.parametrize(("name", "text"), [("a.py", CODE), ("a.ipynb", NOTEBOOK)], ids=["script", "notebook"])
def test_no_encoding_is_guessed(tmp_path: Path, name: str, text: str, encoding: str) -> None:
    with pytest.raises(memplan.InputError, match=f"(?i){name}:.*utf-8"):
        memplan.estimate(saved(tmp_path / name, text, encoding))


@pytest.mark.parametrize(("name", "text"), [("a.py", CODE), ("a.ipynb", NOTEBOOK)], ids=["script", "notebook"])
def test_a_marked_file_may_hold_a_broken_character(tmp_path: Path, name: str, text: str) -> None:
    (tmp_path / name).write_bytes(text.replace("é", "\ud800").encode("utf-16", "surrogatepass"))
    assert given(memplan.estimate(tmp_path / name))["max_length"] == 96


def test_a_script_may_declare_its_encoding(tmp_path: Path) -> None:
    assert given(memplan.estimate(saved(tmp_path / "a.py", "# coding: cp1252\n" + CODE, "cp1252")))["max_length"] == 96


@pytest.mark.parametrize("encoding", MARKED)
@pytest.mark.parametrize("loader", ["json.load", "yaml.safe_load"])
def test_a_marked_config_is_read(tmp_path: Path, loader: str, encoding: str) -> None:
    saved(tmp_path / "c.cfg", "\ufeff" + CONFIG, encoding)
    assert given(memplan.estimate(loading_config(tmp_path, loader)))["max_length"] == 96


@pytest.mark.parametrize("encoding", UNMARKED)
def test_a_config_that_is_not_utf8_is_named_where_it_matters(tmp_path: Path, encoding: str) -> None:
    saved(tmp_path / "c.cfg", CONFIG, encoding)
    (message,) = unresolved(memplan.estimate(loading_config(tmp_path, "json.load")))
    assert "c.cfg: is not UTF-8" in message
    assert unresolved(memplan.estimate(loading_config(tmp_path, "json.load", length="96"))) == []
