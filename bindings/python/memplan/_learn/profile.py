"""From a config to the profile of its family."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any

import transformers

from . import configs, traits
from .exploring import Exploration
from .expressions import Expression, names_in, negated
from .fields import rules_for
from .merging import Conflict
from .symbols import NotLearnable
from .tracing import build, where_it_failed

FORMAT = 1
_AS_MODEL = ("AutoModelForImageTextToText", "AutoModelForCausalLM")


def class_of(config: Any, trust_remote_code: bool) -> Any:
    """The class that a trainer builds: a whole wrapper, if the config is one."""
    is_wrapper = config.get_text_config() is not config
    for auto in _AS_MODEL if is_wrapper else _AS_MODEL[1:]:
        remote = getattr(config, "auto_map", {}).get(auto)
        if remote and trust_remote_code:
            return transformers.dynamic_module_utils.get_class_from_dynamic_module(remote, config.name_or_path)
        if type(config) in getattr(transformers, auto)._model_mapping:
            return getattr(transformers, auto)._model_mapping[type(config)]
    # The language model of a wrapper is often in no table.
    for name in dir(module := __import__(type(config).__module__.rpartition(".")[0], fromlist=["*"])):
        if name.endswith("ForCausalLM") and getattr(module, name).config_class is type(config):
            return getattr(module, name)
    raise NotLearnable("no class that predicts the next token")


def _as_expression(value: Any) -> Expression:
    return tuple(map(_as_expression, value)) if isinstance(value, list | tuple) else value


def _expressions(case: dict[str, Any]) -> Iterator[Expression]:
    shapes = [*case.get("parameters", {}).values(), *case.get("buffers", {}).values()]
    stated = [*shapes, *(op[3:] for op in case.get("ops", ())), [check for _, check in case.get("checks", ())]]
    for each in [case.get("when"), case.get("count"), *(item for items in stated for item in items)]:
        yield _as_expression(each)


def _modules(exploration: Exploration) -> dict[str, Any]:
    modules: dict[str, Any] = {}
    present = exploration.merged.present_fields()
    for (pattern, given), cases in exploration.merged.places.items():
        module = modules.setdefault(pattern, {"is": [], "does": []})
        for case in cases.as_json(present):
            stated = {
                key: value for key, value in case.items() if value not in ({}, ()) and (key, value) != ("when", True)
            }
            if given is None:
                module["is"].append(stated)
            else:
                module["does"].append(stated if "reads" in stated else {"takes": given, **stated})
    for module in modules.values():
        module["does"].sort(key=lambda case: -len(case.get("reads", ())))  # the first that fits is taken
    return {pattern: {key: value for key, value in module.items() if value} for pattern, module in modules.items()}


def _share_ops(modules: dict[str, Any]) -> list[Any]:
    """Many modules do the same, so each list of ops stands once, and a case has its place."""
    places: dict[str, int] = {}
    for module in modules.values():
        for case in module.get("does", ()):
            case["ops"] = places.setdefault(json.dumps(case["ops"]), len(places))
    return [json.loads(ops) for ops in places]


def _names(modules: dict[str, Any]) -> set[str]:
    cases = [case for module in modules.values() for each in module.values() for case in each]
    return {name for case in cases for each in _expressions(case) for name in names_in(each) if name[0] != "$"}


def _explore(config: Any, trust_remote_code: bool) -> tuple[Exploration, Any]:
    try:
        model_class = class_of(config, trust_remote_code)
        plain_model = build(model_class, configs.with_fields(config, {}))
        exploration = Exploration(model_class, config)
    except Conflict as conflict:
        raise NotLearnable(
            f"it has calls of {conflict.args[0][0]} that differ for no reason that was seen"
        ) from conflict
    except NotLearnable as error:
        raise NotLearnable(f"it has {error}{where_it_failed(error)}") from error
    except Exception as error:  # a model's code may raise anything
        reason = " ".join(str(error).split())[:300]
        raise NotLearnable(
            f"it does not run on the meta device: {type(error).__name__}: {reason}{where_it_failed(error)}"
        ) from error
    shapes = [[weight.shape for weight in each.parameters()] for each in (plain_model, exploration.first.tree.model)]
    if shapes[0] != shapes[1]:
        raise NotLearnable("it builds other parameters while it is traced")
    exploration.run()
    return exploration, plain_model


def learn_family(config: Any, stated: dict[str, Any], trust_remote_code: bool = False) -> tuple[dict[str, Any], int]:
    """With it, how many parameters the real model has. `stated` is what the config was made from."""
    exploration, plain_model = _explore(config, trust_remote_code)
    first, modules, numbers = exploration.first, _modules(exploration), traits.numbers(exploration.first)
    tied, ties = traits.ties(first, plain_model)
    kinds = {f"{prefix}model_type" for prefix, _ in configs.sub_configs(config) if prefix}
    fixed = [configs.equals(name, first.field(name)) for name in sorted(exploration.fixed)]
    fixed += [negated(condition) for condition in exploration.merged.present_fields()]
    names = _names(modules) | names_in(("and", *fixed)) | set(numbers.values()) | names_in(tied)
    has_experts = any(case.get("kind") == "experts" for module in modules.values() for case in module["is"])
    profile = {
        "format": FORMAT,
        "kind": "learned_family",
        "name": config.model_type,
        "transformers": transformers.__version__,
        **traits.missing_libraries(),
        **traits.declared(first, plain_model),
        **traits.paths(first),
        **traits.precisions(first),
        "experts": traits.experts(plain_model) if has_experts else None,
        "routers": traits.routers(exploration.merged.traces),
        "tied": tied,
        "ties": ties,
        "numbers": numbers,
        "parts": {name: first.field(name) for name in sorted(kinds) if first.field(name)},
        **rules_for(config, stated, names, exploration.layer_lists, fixed),
        "ops": _share_ops(modules),
        "modules": modules,
    }
    return profile, sum(weight.numel() for weight in plain_model.parameters())


def _finite(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return math.copysign(1e300, value) if isinstance(value, float) and math.isinf(value) else value


def as_text(profile: dict[str, Any]) -> str:
    """JSON with a line for each field and each module, so that a new release changes only some."""

    def line(key: str, value: Any) -> str:
        if key in ("fields", "modules"):
            return f'"{key}":{{\n' + ",\n".join(line_of(*each) for each in value.items()) + "\n}"
        if key == "ops":
            return '"ops":[\n' + ",\n".join(map(compact, value)) + "\n]"
        return line_of(key, value)

    def compact(value: Any) -> str:
        return json.dumps(_finite(value), separators=(",", ":"))

    def line_of(key: str, value: Any) -> str:
        return f"{json.dumps(key)}:{compact(value)}"

    return "{\n" + ",\n".join(line(*each) for each in profile.items()) + "\n}\n"
