"""An environment of its own for each set of versions, with everything else as it was when they came out."""

from __future__ import annotations

import datetime
import hashlib
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from ..harness.rows import ROOT, Json

# memplan's name for each library that the jobs run, and its package.
PACKAGES = {
    "torch": "torch", "transformers": "transformers", "accelerate": "accelerate", "peft": "peft", "trl": "trl",
    "bitsandbytes": "bitsandbytes", "liger_kernel": "liger-kernel",
}  # fmt: skip
UNDECLARED = ("datasets", "rich", "setuptools")  # some releases import these and do not ask for them
INDEX = os.environ.get("UV_DEFAULT_INDEX", "https://pypi.org/simple").rstrip("/")


def known_stacks() -> dict[str, Json]:
    releases = json.loads((ROOT / "libmemplan/data/releases.json").read_text())
    return {stack["name"]: {name: stack[name] for name in PACKAGES} for stack in releases["known"]}


def upload_times(package: str) -> dict[Version, str]:
    request = urllib.request.Request(f"{INDEX}/{package}/", headers={"Accept": "application/vnd.pypi.simple.v1+json"})
    with urllib.request.urlopen(request) as response:
        files = [file for file in json.load(response)["files"] if not file.get("yanked")]
    parsers = {".whl": parse_wheel_filename, ".gz": parse_sdist_filename}
    return {
        parsers[suffix](file["filename"])[1]: file["upload-time"]
        for file in files
        if (suffix := Path(file["filename"]).suffix) in parsers
    }


def newest_versions() -> Json:
    return {
        name: str(max(version for version in upload_times(package) if not version.is_prerelease))
        for name, package in PACKAGES.items()
    }


def week_after(versions: Json) -> str:
    times = [upload_times(PACKAGES[name]).get(Version(version)) for name, version in versions.items()]
    latest = datetime.date.fromisoformat(max(filter(None, times))[:10])
    return str(latest + datetime.timedelta(weeks=1))


def environment(versions: Json, store: Path) -> Path:
    """Its folder, made on first use. uv links files from its cache, so stacks with one torch share it."""
    pins = [f"{PACKAGES[name]}=={version}" for name, version in sorted(versions.items())]
    folder = store / f"transformers-{versions['transformers']}-{hashlib.sha256(str(pins).encode()).hexdigest()[:8]}"
    if (folder / "installed").exists():
        return folder
    print(f"installing {' '.join(pins)}", file=sys.stderr, flush=True)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
    install = [*uv, "pip", "install", "--python", str(folder), "--exclude-newer", week_after(versions)]
    kernels = [pin for pin in pins if pin.startswith("liger")]  # it asks for a narrow range of the others
    numpy = ["numpy<2"] if Version(versions["torch"]) < Version("2.4") else []
    subprocess.run([*install, *(pin for pin in pins if pin not in kernels), *UNDECLARED, *numpy], check=True)
    subprocess.run([*install, "--no-deps", *kernels], check=True)
    (folder / "installed").write_text("\n".join(pins) + "\n")
    return folder
