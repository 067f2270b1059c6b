"""Makes the profile of a model's family by tracing its real code, with no weights and no GPU."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from .._base_errors import InputError, MemplanError, UnsupportedError
from .._optional import require


def _read_config(model: str, trust_remote_code: bool) -> tuple[Any, dict[str, Any]]:
    """As transformers has it, and as its file does."""
    from .._api import list_models

    transformers = require("transformers", "learning a family")
    with tempfile.TemporaryDirectory() as folder:
        built_in = next((each for each in list_models() if model in (each["name"], *each["aliases"])), None)
        if built_in and not trust_remote_code and not os.path.exists(model):
            Path(folder, "config.json").write_text(json.dumps(built_in["config"]))
        source = folder if os.listdir(folder) else model
        try:
            stated = transformers.PretrainedConfig.get_config_dict(source)[0]
            is_remote = "auto_map" in stated and stated.get("model_type") not in transformers.CONFIG_MAPPING
            if is_remote and not trust_remote_code:
                raise InputError(f"{model}: it brings its own code, which runs only with --trust_remote_code")
            if is_remote and os.path.isfile(source):
                raise InputError(f"{model}: the model's own .py files are needed too; name its folder or its hub id")
            return transformers.AutoConfig.from_pretrained(source, trust_remote_code=trust_remote_code), stated
        except MemplanError:
            raise
        except Exception as error:  # each release has errors of its own
            reason = " ".join(str(error).split())[:300]
            raise InputError(
                f"{model}: transformers {transformers.__version__} cannot read its config: {reason}"
            ) from error


def _check(text: str, config: dict[str, Any], parameters: int) -> None:
    """The library must read the profile, run it, and count what the real model has."""
    from .._api import estimate

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "family.json").write_text(text)
        job = {"per_device_train_batch_size": 2, "max_length": 64, "gradient_checkpointing": False}
        counted = estimate(job, model=config, gpu="H100", profiles=folder).parameters.total
    if counted != parameters:
        raise UnsupportedError(f"its profile has {counted} parameters, where the model has {parameters}")


def learn(model: str | os.PathLike[str], output: str | os.PathLike[str], *, trust_remote_code: bool = False) -> Path:
    """Writes the profile of `model`'s family to `output`, for `profiles=` and `--profiles`.

    `model` is a hub id, a folder or a config.json. It needs torch and transformers, and patches both while it runs, so
    no other thread may use them meanwhile. A repository's own code runs only with `trust_remote_code`.
    """
    require("torch", "learning a family")
    path = Path(output)
    if path.suffix != ".json" or path.is_dir():
        raise InputError(f"{path}: a profile is a file whose name ends in .json")
    if blocked := next((folder for folder in path.parents if folder.is_file()), None):
        raise InputError(f"{path}: cannot be written, since {blocked} is no folder")
    if os.access(path, os.R_OK) and b'"learned_family"' not in path.read_bytes():
        raise InputError(f"{path}: is there already, and is no learned profile")
    config, stated = _read_config(os.fspath(model), trust_remote_code)
    from .profile import as_text, learn_family
    from .symbols import NotLearnable

    try:
        profile, parameters = learn_family(config, stated, trust_remote_code)
        text = as_text(profile)
        _check(text, stated, parameters)
    except (NotLearnable, InputError) as error:
        raise UnsupportedError(f"{model}: its family cannot be learned: {error}") from error
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
    return path
