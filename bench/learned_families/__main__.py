"""Installs the default stack in an environment of its own, and learns the built-in families there."""

from __future__ import annotations

import json
import subprocess
import sys

from ..release_check.environments import environment
from ..release_check.stacks import known_stacks
from . import ROOT


def main() -> int:
    default = json.loads((ROOT / "libmemplan/data/releases.json").read_text())["default"]
    versions = known_stacks()[default]
    folder = environment(versions, ROOT / "build/stacks")
    # Gemma 3n's tower is timm's.
    install = [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", str(folder)]
    subprocess.run([*install, "timm", "pillow", f"torch=={versions['torch']}"], check=True)
    command = [str(folder / "bin/python"), "-m", "bench.learned_families.worker", *sys.argv[1:]]
    return subprocess.run(command, cwd=ROOT, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
