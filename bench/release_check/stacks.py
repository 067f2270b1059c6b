"""The sets of versions that can be checked: memplan's own, PyPI's on any day, and those around each boundary."""

from __future__ import annotations

import functools
import itertools
import json
import os
import re
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from ..harness.rows import ROOT, Json

# memplan's name for each library that the jobs run, and its package.
PACKAGES = {
    "torch": "torch", "transformers": "transformers", "accelerate": "accelerate", "peft": "peft", "trl": "trl",
    "bitsandbytes": "bitsandbytes", "liger_kernel": "liger-kernel",
}  # fmt: skip
INDEX = os.environ.get("UV_DEFAULT_INDEX", "https://pypi.org/simple").rstrip("/")
FIRST_DAY = "2024-04-24"  # transformers 4.40 and torch 2.3, before which the jobs cannot be traced

Minor = tuple[str, int, int]


def known_stacks() -> dict[str, Json]:
    releases = json.loads((ROOT / "libmemplan/data/releases.json").read_text())
    stacks = {stack["name"]: stack for stack in releases["known"]}
    stacks |= {f"{stack['tool']}-{stack['release']}": stack for stack in releases["pinned"]}
    return {name: {library: stack[library] for library in PACKAGES} for name, stack in stacks.items()}


@functools.cache
def release_days(library: str) -> dict[Version, str]:
    accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
    with urllib.request.urlopen(urllib.request.Request(f"{INDEX}/{PACKAGES[library]}/", headers=accept)) as response:
        files = [file for file in json.load(response)["files"] if not file.get("yanked")]
    parsers: dict[str, Callable[[str], tuple[Any, ...]]] = {".whl": parse_wheel_filename, ".gz": parse_sdist_filename}
    days = {
        parsers[suffix](file["filename"])[1]: file["upload-time"][:10]
        for file in sorted(files, key=lambda file: str(file["upload-time"]), reverse=True)
        if (suffix := Path(file["filename"]).suffix) in parsers
    }
    return {version: day for version, day in days.items() if not version.is_prerelease and version >= Version("0.1")}


def newest_on(day: str) -> Json:
    """A library's first release stands in for it before it existed."""
    days = {library: release_days(library) for library in PACKAGES}
    return {
        library: str(max((version for version in own if own[version] <= day), default=min(own)))
        for library, own in days.items()
    }


@functools.cache
def claimed_boundaries() -> set[Minor]:
    """Each minor release with which memplan's source says that something changed."""
    source = "".join(path.read_text() for path in sorted((ROOT / "libmemplan/src").rglob("*.[ch]*")))
    compared = re.findall(rf"\.({'|'.join(PACKAGES)}) [<>=]+ Version\{{(\d+), (\d+)", source)
    compared += [("trl", *numbers) for numbers in re.findall(r"= (?:since|before)\(\{([01]), (\d+)", source)]
    return {(library, int(major), int(minor)) for library, major, minor in compared}


def minors_of(versions: Json) -> set[Minor]:
    return {(library, Version(text).major, Version(text).minor) for library, text in versions.items()}


def boundary_days() -> list[str]:
    """As few days as will do, whose newest releases lie on both sides of every boundary."""
    releases = {day for library in PACKAGES for day in release_days(library).values() if day >= FIRST_DAY}
    minors = {day: minors_of(newest_on(day)) for day in sorted(releases, reverse=True)}
    seen = sorted(set().union(*minors.values()))
    wanted = {
        side
        for before, boundary in itertools.pairwise(seen)
        for side in (before, boundary)
        if boundary in claimed_boundaries() and before[0] == boundary[0]
    }
    days = []
    while wanted:
        days.append(max(minors, key=lambda day: len(minors[day] & wanted)))
        wanted -= minors[days[-1]]
    return sorted(days)
