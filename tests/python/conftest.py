"""Tests of the installed package. They see neither the developer's profiles and caches, nor the real Hub."""

import os
import subprocess
import sys
import tempfile

import pytest

# Set before huggingface_hub is imported, which reads them once.
HOME = tempfile.TemporaryDirectory()
for variable in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "MEMPLAN_"))]:
    del os.environ[variable]
os.environ.update(HF_HOME=HOME.name, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", MPLBACKEND="agg")


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in an empty folder."""

    def run(*words, input="", **env):
        command = [sys.executable, *map(str, words)]
        env = os.environ | {key: str(value) for key, value in env.items()}
        return subprocess.run(command, input=input, capture_output=True, text=True, cwd=tmp_path, env=env, timeout=120)

    return run
