"""Learns the families that memplan ships."""

import sys
import types
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The tracer is taken from the source tree, without the package's compiled part.
sys.modules["memplan"] = types.ModuleType("memplan")
sys.modules["memplan"].__path__ = [str(ROOT / "bindings/python/memplan")]
