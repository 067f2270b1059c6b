"""A Trainer callback that warns before the first step, and records what the run really held."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _live, _native
from ._api import Profiles, estimate_request
from ._errors import MemplanError, MemplanWarning, WillFailError
from ._measure import BatchMeter, CardMeter, HostMeter, process_status
from ._optional import require
from ._request import add_keywords
from ._result import Result
from ._versions import installed_versions

if TYPE_CHECKING:
    TrainerCallback = object
else:
    TrainerCallback = require("transformers", "MemplanCallback").TrainerCallback

RECORD_VERSION = 1


def _warn(message: str) -> None:
    warnings.warn(f"memplan: {message}", MemplanWarning, stacklevel=2)


@contextmanager
def _never_failing(consequence: str) -> Iterator[None]:
    """A run must not be lost to its observer, whatever the model or the file system does."""
    try:
        yield
    except Exception as error:
        _warn(f"{consequence}: {error if isinstance(error, MemplanError | OSError) else repr(error)}")


def _append_line(path: Path, line: str) -> None:
    """In one write, so that the lines of several ranks do not mix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(line.encode() + b"\n")


class MemplanCallback(TrainerCallback):
    """Pass it in a Trainer's `callbacks`. It estimates the job from the Trainer's own arguments, model and card.

    Args:
        path: The JSON Lines file to which each rank appends a record when training ends. None keeps no file.
        stop: Raise WillFailError before the first step, instead of warning, if the job will not run.
        profiles: Folders of your own models, cards and nodes.
        settings: As for `estimate`. They override what the callback finds.

    Attributes:
        result: The estimate that was made before the first step.
        record: This rank's record, once training has ended.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = "memplan-runs.jsonl",
        *,
        stop: bool = False,
        profiles: Profiles = (),
        **settings: Any,
    ) -> None:
        add_keywords(_native.Request(), settings)  # a misspelt key is reported now
        self.path = None if path is None else Path(path).expanduser().absolute()
        self.result: Result | None = None
        self.record: dict[str, Any] | None = None
        self._stop = stop
        self._profiles = profiles
        self._settings = settings
        self._model: dict[str, Any] | None = None
        self._request: _native.Request | None = None
        self._card: CardMeter | None = None
        self._host: HostMeter | None = None
        self._batches: BatchMeter | None = None

    def on_init_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._model = None
        with _never_failing("cannot read the model"):
            self._model = _live.describe_model(model)

    def on_train_begin(
        self, args: Any, state: Any, control: Any, model: Any = None, train_dataloader: Any = None, **_: Any
    ) -> None:
        self._stop_meters()
        self.result = self.record = self._request = None
        with _never_failing("no estimate"):
            self._card = CardMeter(args.device) if args.device.type == "cuda" else None
            self._host, self._batches = HostMeter(), BatchMeter(model)
            self._request = _live.trainer_request(args, self._model or _live.describe_model(model), self._hardware())
            length = _live.longest_row(getattr(train_dataloader, "dataset", None))
            unlimited = length and getattr(args, "max_length", None) is None
            self.result = self._estimate(self._with({"max_length": length} if unlimited else {}, self._settings))
        if self.result is None:
            return
        if self._stop and self.result.verdict in ("gpu_oom", "host_oom", "will_crash"):
            self._stop_meters()
            raise WillFailError(self.result.summary, self.result)
        if state.is_world_process_zero:
            self._report(self.result)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._card:
            self._card.sample()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stop_meters()
        if self._request is None:
            return
        with _never_failing("the run was not recorded"):
            self.record = self._make_record(args, state)
            if self.path:
                _append_line(self.path, json.dumps(self.record))

    def _stop_meters(self) -> None:
        for meter in (self._host, self._batches):
            if meter:
                meter.stop()

    def _hardware(self) -> dict[str, Any]:
        if self._card is None or {"gpu", "node"} & self._settings.keys():
            return {}
        card = self._card.describe()
        return {"gpu": card["name"], "gpu_memory": card["total_memory"]}

    def _with(self, *layers: dict[str, Any]) -> _native.Request:
        assert self._request is not None
        request = self._request.copy()
        for settings in layers:
            add_keywords(request, settings, "MemplanCallback")
        return request

    def _estimate(self, request: _native.Request) -> Result:
        return estimate_request(request, self._profiles)

    @staticmethod
    def _report(result: Result) -> None:
        lines = [finding.message for finding in result.findings if finding.severity == "error"]
        if result.verdict not in ("fits", "unknown"):
            _warn("\n".join(dict.fromkeys([result.summary, *lines])))
        for finding in result.findings:
            if finding.severity == "warning" and finding.id not in ("card-unknown", "estimated-for-gpu", "unknown-key"):
                _warn(finding.message)

    def _batch_seen(self, args: Any) -> dict[str, Any]:
        if self._batches is None or self._batches.shape is None:
            return {}
        rows, length = self._batches.shape
        wanted = args.per_device_train_batch_size
        if rows == 1 and wanted > 1 and (getattr(args, "padding_free", False) or getattr(args, "packing", False)):
            return {"max_length": -(-length // wanted)}
        return {"max_length": length, "padded": self._batches.padded}

    def _make_record(self, args: Any, state: Any) -> dict[str, Any]:
        card = self._card
        if card:
            card.sample()
        outside = card.outside_allocator() if card else None
        request = self._with({"versions": installed_versions()}, self._settings, self._batch_seen(args))
        return {
            "memplan_record": RECORD_VERSION,
            "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "memplan": _native.version(),
            "rank": args.process_index,
            "local_rank": args.local_process_index,
            "card": card.describe() if card else None,
            "steps": state.global_step,
            "request": json.loads(request.merged()),
            "measured": {
                "peak_allocated": card.peak_allocated if card else None,
                "peak_reserved": card.peak_reserved if card else None,
                "outside_allocator": outside,
                "host_peak": self._host.peak if self._host else None,
                "host_high_water": process_status("VmHWM"),
            },
        }
