"""The process that measure.py starts: it imports the libraries, says "ready", and runs the case on its input."""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any


def main() -> None:
    models, traces, scratch = map(Path, sys.argv[1:4])
    if sys.argv[4:] == ["deepspeed"]:
        importlib.import_module("deepspeed")
    else:  # accelerate imports DeepSpeed wherever it finds it, which would add to the host's figures
        modules: Any = sys.modules
        modules["deepspeed"] = None
    if sys.argv[4:] == ["unsloth"]:
        os.environ.update(UNSLOTH_DISABLE_STATISTICS="1", UNSLOTH_COMPILE_LOCATION=str(scratch / "compiled"))
        importlib.import_module("unsloth")

    import transformers

    from .commands import run_command
    from .ms_swift import run_swift
    from .rows import runs_swift
    from .run_case import run_case

    _ = transformers.Trainer, transformers.AutoModelForCausalLM  # slow imports, done while waiting for a case
    print("ready", flush=True)
    case = json.loads(sys.stdin.readline())
    if runs_swift(case):
        (scratch / "result").write_text(json.dumps(run_swift(case, models, traces, scratch)))
    elif "command" in case:
        run_command(case, models, traces, scratch)
    else:
        (scratch / "result").write_text(json.dumps(run_case(case, models, traces, scratch)))
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
