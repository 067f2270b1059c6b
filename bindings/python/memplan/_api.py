"""The public functions that estimate a job, and that list what memplan knows."""

from __future__ import annotations

import json
from typing import Any, Literal

from . import _native
from ._context import Profiles, in_context, run
from ._errors import InputError, WillFailError
from ._request import build_request
from ._result import Result


def estimate_request(request: _native.Request, profiles: Profiles = ()) -> Result:
    return Result(run("estimate", request, {}, profiles), request)


def estimate(*sources: object, profiles: Profiles = (), **settings: Any) -> Result:
    """What each GPU and the host will hold, and whether the job will run.

    Args:
        sources: Paths of config files, Python scripts and notebooks; dicts; a launch command as a list of words; and
            live TrainingArguments, TRL configs, LoraConfig, BitsAndBytesConfig and PretrainedConfig objects. Later ones
            override earlier ones, and None is skipped.
        profiles: Folders of your own models, cards and nodes.
        settings: Any setting of `list_settings()`. They override the sources, and None removes a key.

    Raises:
        InputError: The request is wrong, or (UnsupportedError) asks for something that is not modelled.
    """
    return estimate_request(build_request(sources, settings), profiles)


def check(*sources: object, strict: bool = False, profiles: Profiles = (), **settings: Any) -> Result:
    """`estimate` as a gate: it returns only if the job fits or, unless `strict`, is tight.

    Raises:
        WillFailError: The job will not run. The exception's `result` says why.
        InputError: The request is wrong, or gives no capacity.
    """
    result = estimate(*sources, profiles=profiles, **settings)
    if result.verdict == "unknown":
        raise InputError("check needs a capacity: give gpu, node or gpu_memory")
    if result.verdict != "fits" and (strict or result.verdict != "tight"):
        raise WillFailError(result.summary, result)
    return result


def peak_allocated(*sources: object, profiles: Profiles = (), **settings: Any) -> int:
    """`estimate(...).gpu.peak_allocated` alone, and sooner. It can be a little low: it is for sorting many jobs."""
    request = build_request(sources, settings)
    return in_context(lambda context: _native.peak_allocated(request, context), profiles)


def _describe(command: str, what: str, profiles: Profiles = ()) -> Any:
    return json.loads(run(command, _native.Request(), {"what": what}, profiles).render("json"))


def _list(what: str, profiles: Profiles = ()) -> list[dict[str, Any]]:
    return list(_describe("list", what, profiles)[what])


def list_models(*, profiles: Profiles = ()) -> list[dict[str, Any]]:
    """The models that have a profile, one dict each."""
    return _list("models", profiles)


def list_gpus(*, profiles: Profiles = ()) -> list[dict[str, Any]]:
    """The cards that `gpu` can name."""
    return _list("gpus", profiles)


def list_nodes(*, profiles: Profiles = ()) -> list[dict[str, Any]]:
    """The machines that `node` can name."""
    return _list("nodes", profiles)


def list_settings() -> list[dict[str, Any]]:
    """The settings that bear on memory, with their types, defaults and other spellings."""
    return _list("settings")


def list_families() -> list[dict[str, Any]]:
    """Each `model_type` that memplan knows, and whether it was measured."""
    return _list("families")


def list_checks() -> list[dict[str, Any]]:
    """The known failures, with their triggers, versions, symptoms and cures."""
    return _list("checks")


def schema(what: Literal["request", "result"]) -> dict[str, Any]:
    """The JSON Schema of a request, or of `Result.to_dict()`."""
    return dict(_describe("schema", what))
