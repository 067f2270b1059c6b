"""Time limits, cancelling and Ctrl-C."""

import json
import os
import signal
import sys
import threading

import memplan
import pytest
from samples import MODEL, TINY

LONG = TINY | {"model": MODEL | {"num_hidden_layers": 2000}, "batch_widths": list(range(8, 88, 8))}
LONG_SCRIPT = (
    "def a():\n    pass\n"
    + "".join(
        f"def {new}():\n    {old}(); {old}(); {old}()\n"
        for old, new in zip("abcdefghijklm", "bcdefghijklmn", strict=True)
    )
    + "n()\n"
)
CALLS = {
    "estimate": lambda **keywords: memplan.estimate(LONG, **keywords),
    "check": lambda **keywords: memplan.check(LONG, **keywords),
    "plan": lambda **keywords: memplan.plan(LONG, gpu_memory="1GiB", **keywords),
    "sweep": lambda **keywords: memplan.sweep(TINY, over={"max_length": range(1, 100_000)}, progress=False, **keywords),
    "row_lengths": lambda **keywords: memplan.row_lengths([{"input_ids": [1]}] * 10**6, progress=False, **keywords),
}


@pytest.fixture
def long_script(tmp_path):
    """It is read for as many steps as the reader allows."""
    (tmp_path / "long.py").write_text(LONG_SCRIPT)
    return tmp_path / "long.py"


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_long_call_times_out_or_is_cancelled(call):
    with pytest.raises(memplan.TimedOutError):
        call(timeout_ms=2)
    with pytest.raises(memplan.CancelledError):
        call(cancel=lambda: True)


def test_the_other_functions_are_cancelled_too():
    for call in (memplan.peak_allocated, lambda job, cancel: memplan.explain("Killed it", job, cancel=cancel)):
        with pytest.raises(memplan.CancelledError):
            call(TINY, cancel=lambda: True)


def test_reading_a_script_times_out(long_script):
    with pytest.raises(memplan.TimedOutError):
        memplan.estimate(TINY, ["python", long_script], timeout_ms=10)


def test_limits_that_are_not_reached_change_nothing():
    assert memplan.estimate(TINY, timeout_ms=600_000, cancel=threading.Event().is_set) == memplan.estimate(TINY)


def test_what_cancel_raises_passes_through():
    with pytest.raises(ZeroDivisionError):
        memplan.estimate(TINY, cancel=lambda: 1 / 0)


@pytest.mark.parametrize("keywords", [{"timeout_ms": 0}, {"timeout_ms": "1"}, {"cancel": threading.Event()}])
def test_a_wrong_limit_is_an_error(keywords):
    with pytest.raises(memplan.InputError, match=next(iter(keywords))):
        memplan.estimate(TINY, **keywords)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, opening a named pipe waits for its writer")
@pytest.mark.parametrize("call", [memplan.estimate, memplan.explain, memplan.calibrate])
def test_a_signals_handler_ends_native_code(tmp_path, call):
    """The pipe stays silent, so the call can end in no other way."""
    os.mkfifo(tmp_path / "silent")
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            call(tmp_path / "silent")
    finally:
        signal.signal(signal.SIGALRM, before)


def test_the_command_exits_4(python, long_script):
    done = python("-m", "memplan", "estimate", long_script, "--timeout_ms", 10)
    assert (done.returncode, done.stdout, done.stderr) == (4, "", "memplan: timed_out: the time limit passed\n")
    request = json.dumps(TINY | {"command": ["python", str(long_script)]})
    answer = python("-m", "memplan", "batch", "--timeout_ms", 10, input=request).stdout
    assert json.loads(answer)["error"]["status"] == "timed_out"
