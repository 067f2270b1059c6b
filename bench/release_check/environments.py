"""An environment of its own for each set of versions, with everything else as it was when they came out."""

from __future__ import annotations

import datetime
import hashlib
import subprocess
import sys
from pathlib import Path

from packaging.version import Version

from ..harness.rows import Json
from .stacks import PACKAGES, release_days

UNDECLARED = ("datasets", "rich", "setuptools")  # some releases import these and do not ask for them


def week_after(versions: Json) -> str:
    days = [release_days(name).get(Version(version)) for name, version in versions.items() if name != "liger_kernel"]
    return str(datetime.date.fromisoformat(max(filter(None, days))) + datetime.timedelta(weeks=1))


def environment(versions: Json, store: Path) -> Path:
    """Its folder, made on first use. uv links files from its cache, so stacks with one torch share it."""
    pins = [f"{PACKAGES[name]}=={version}" for name, version in sorted(versions.items())]
    folder = store / f"transformers-{versions['transformers']}-{hashlib.sha256(str(pins).encode()).hexdigest()[:8]}"
    if (folder / "installed").exists():
        return folder
    print(f"installing {' '.join(pins)}", file=sys.stderr, flush=True)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
    install = [*uv, "pip", "install", "--python", str(folder)]
    kernels = [pin for pin in pins if pin.startswith("liger")]  # it asks for a narrow range of the others
    numpy = ["numpy<2"] if Version(versions["torch"]) < Version("2.4") else []
    others = [*(pin for pin in pins if pin not in kernels), *UNDECLARED, *numpy]
    subprocess.run([*install, "--exclude-newer", week_after(versions), *others], check=True)
    subprocess.run([*install, "--no-deps", *kernels], check=True)
    (folder / "installed").write_text("\n".join(pins) + "\n")
    return folder
