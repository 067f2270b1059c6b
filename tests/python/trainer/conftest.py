"""The optional group that needs torch, transformers, peft and trl."""

from importlib.util import find_spec

collect_ignore_glob = [] if all(map(find_spec, ("torch", "transformers", "peft", "trl"))) else ["*.py"]
