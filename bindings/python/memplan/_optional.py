"""Imports an optional package, or says how to get it."""

from importlib import import_module
from typing import Any

from ._base_errors import MissingPackageError


def require(module: str, purpose: str) -> Any:
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise MissingPackageError(f"{purpose} needs {package}: pip install {package}", name=package) from None
