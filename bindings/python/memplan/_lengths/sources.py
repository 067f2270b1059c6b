"""Opens a data set's rows, wherever they are."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .. import _native
from .._base_errors import InputError
from .._files import Files
from .._optional import require

T = TypeVar("T")

_QUIET_SECONDS = 1
# The reader of `datasets.Dataset` for each ending, with its options.
_READERS: dict[str, tuple[str, dict[str, str]]] = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), ("from_json", {"encoding": "utf-8-sig"})),
    ".parquet": ("from_parquet", {}),
    ".csv": ("from_csv", {}),
    ".tsv": ("from_csv", {"sep": "\t"}),
}


def is_arrow(rows: Any) -> bool:
    """Whether it is a `datasets.Dataset` that runs no code of its owner's."""
    return type(rows).__module__ == "datasets.arrow_dataset" and rows.format["type"] != "custom"


def _interruptible(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        _native.stop_if_interrupted()
        yield item


def with_progress(items: Iterable[T], total: int, what: str, shown: bool) -> Iterable[T]:
    items = _interruptible(items)
    if not shown or total < 2:
        return items
    try:
        from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        return items
    bar: Iterable[T] = tqdm(items, total=total, delay=_QUIET_SECONDS, desc=f"memplan: {what}", unit="row")
    return bar


def _read(path: Path, progress: bool, files: Files) -> Any:
    ending = next((suffix.lower() for suffix in reversed(path.suffixes) if suffix != ".gz"), "")
    if not files.is_file(path):
        raise InputError("there is no such file")
    if ending not in _READERS:
        raise InputError(f"expected a file that ends in {', '.join(_READERS)}")
    if not files.is_confined:
        return _load(path, ending, progress)
    # `datasets` would follow links, and take a name for a pattern or an address.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "rows" + ending + (".gz" if path.suffix == ".gz" else ""))
        with copy.open("wb") as file:
            files.copy(path, file.write)
        return _load(copy, ending, progress)


def _load(path: Path, ending: str, progress: bool) -> Any:
    datasets = require("datasets", "Reading a data file")
    reader, options = _READERS[ending]
    hides_bars = not progress and datasets.is_progress_bar_enabled()
    try:
        if hides_bars:
            datasets.disable_progress_bars()
        # The copy that `datasets` makes is mapped, and so outlives its folder.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            return getattr(datasets.Dataset, reader)(str(path), cache_dir=cache, **options)
    except Exception as error:  # each reader has its own
        if isinstance(error.__cause__ or error, UnicodeError):
            raise InputError("it is not UTF-8: save it as that") from None
        raise InputError(f"cannot be read: {str(error.__cause__ or error).strip() or 'it holds no rows'}") from None
    finally:
        if hides_bars:
            datasets.enable_progress_bars()


def open_rows(data: Any, progress: bool, files: Files) -> Any:
    """Something that has a length and gives a row by its index."""
    if isinstance(data, str | os.PathLike):
        return _read(Path(data) if files.is_confined else Path(data).expanduser(), progress, files)
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas
        return data.astype(object).where(data.notna(), None).to_dict("records")
    if isinstance(data, Mapping) and "train" in data:
        data = data["train"]
    if isinstance(data, Mapping) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(
            f"expected rows that can be counted and indexed, not {type(data).__name__}; of a stream, pass a list"
        )
    return data
