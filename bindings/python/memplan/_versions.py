"""The versions of the training libraries that are installed, found without importing them.

They are read from the names of the metadata folders: importing importlib.metadata would double the command's start.
"""

import os
import sys

from . import _native

PACKAGES = (
    "torch",
    "transformers",
    "accelerate",
    "peft",
    "trl",
    "bitsandbytes",
    "liger_kernel",
    "flash_attn",
    "deepspeed",
)

_by_folder: dict[str, tuple[int, dict[str, str]]] = {}  # a cache: each folder's mtime and versions


def _release(version: str) -> str:
    """'2.3.1' of '2.3.1+cu121' and of '2.3.1.dev0'."""
    end = next((i for i, c in enumerate(version) if c not in "0123456789."), len(version))
    return ".".join(part for part in version[:end].split(".")[:3] if part)


def _version_of_egg(path: str) -> str:
    from importlib.metadata import Distribution

    return Distribution.at(path).version or ""


def _scan(folder: str) -> dict[str, str]:
    found = {}
    for entry in os.listdir(folder):
        if not entry.endswith((".dist-info", ".egg-info")):
            continue
        name, _, version = entry.rpartition(".")[0].lower().partition("-")
        if name in PACKAGES and (release := _release(version or _version_of_egg(os.path.join(folder, entry)))):
            found[name] = release
    return found


def installed_versions() -> dict[str, str]:
    versions: dict[str, str] = {}
    for folder in reversed(sys.path):
        try:
            folder = os.path.abspath(folder)
            changed = os.stat(folder).st_mtime_ns
            if folder not in _by_folder or _by_folder[folder][0] != changed:
                _by_folder[folder] = changed, _scan(folder)
        except OSError:
            continue
        versions |= _by_folder[folder][1]
    return versions


def new_request() -> _native.Request:
    """A request that assumes the installed versions, unless it is given any."""
    request = _native.Request()
    if versions := installed_versions():
        members = ", ".join(f'"{name}": "{version}"' for name, version in versions.items())
        request.add_arguments(f'{{"versions": {{{members}}}}}', "installed packages", implied_by="those installed here")
    return request
