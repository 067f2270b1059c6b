"""A config's fields by their dotted names, and as symbols while a model's code reads them."""

from __future__ import annotations

import contextlib
import copy
import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import transformers

from .expressions import ATTENTION, Expression, constant
from .symbols import Items, apply, decide, expression_of, pinned, plain, symbol

Config = getattr(transformers, "PreTrainedConfig", None) or transformers.PretrainedConfig
BY_LAYER = "per_layer_config"
_PREFIX, _LAYER = "_memplan_prefix", "_memplan_layer"
_MISSING = object()
_read = Config.__getattribute__

_NOT_MODEL_CODE = (
    "models.auto", "modeling_utils", "configuration_utils", "utils", "cache_utils", "generation", "initialization",
    "integrations.accelerate", "integrations.heterogeneity", "integrations.hub_kernels", "integrations.moe",
    "integrations.tensor_parallel", "distributed", "conversion_mapping", "core_model_loading",
)  # fmt: skip
# These change no tensor's size.
_UNWATCHED = (
    "_token_id",
    "_token_index",
    "_eps",
    "_epsilon",
    "initializer_range",
    "model_type",
    "return_dict",
    "dtype",
    "_plan",
)


@functools.cache
def is_model_code(module: str) -> bool:
    package, _, rest = module.partition(".")
    return package == "transformers_modules" or (package == "transformers" and not rest.startswith(_NOT_MODEL_CODE))


@functools.cache
def _compared_by_identity(config_module: str) -> set[str]:
    """The names before `is True` and `is False` in a model's code, which no symbol could stand for."""
    files = Path(sys.modules[config_module].__file__ or "").parent.glob("modeling_*.py")
    return {name for file in files for name in re.findall(r"(\w+) is (?:not )?(?:True|False)", file.read_text())}


def sub_configs(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Itself and those within it, each with the start of its fields' names."""
    yield prefix, config
    for key, value in vars(config).items():
        if isinstance(value, Config):
            yield from sub_configs(value, f"{prefix}{key}.")


def _member(holder: Any, key: str) -> Any:
    if isinstance(holder, dict):
        return holder.get(key)
    try:
        return _read(holder, key) if isinstance(holder, Config) else None
    except (AttributeError, RuntimeError, ValueError):  # only its layers have it, or its class cannot derive it
        return None


def field(config: Any, name: str) -> Any:
    """None if it is missing."""
    holder_name, by_layer, key = name.partition(BY_LAYER + ".")
    if by_layer:
        holder = field(config, holder_name[:-1]) if holder_name else config
        return [_member(layer, key) for layer in holder.per_layer_config]
    value = functools.reduce(_member, name.split("."), config)
    return list(value) if isinstance(value, tuple) else value


def text_field(config: Any, key: str) -> str:
    """The name of a field of the language model's config."""
    text = config.get_text_config()
    prefix = next((f"{name}." for name, value in vars(config).items() if value is text), "")
    return prefix + str(text.attribute_map.get(key, key))


def with_fields(config: Any, changes: dict[str, Any]) -> Any:
    """A copy with those set, whatever the class would say of them. None if one is derived and cannot be set."""
    changed = copy.deepcopy(config)
    for name, value in changes.items():
        path, _, key = name.rpartition(".")
        holder = functools.reduce(_member, path.split("."), changed) if path else changed
        if isinstance(holder, dict):
            holder[key] = value
        elif isinstance(holder, Config):
            vars(holder)[holder.attribute_map.get(key, key)] = value
    return changed if all(field(changed, name) == value for name, value in changes.items()) else None


def _may_be_null(config: Any, key: str) -> bool:
    declared = getattr(type(config), "__dataclass_fields__", {}).get(key)
    return declared is None or "None" in str(declared.type)


class _Table(dict[str, Any]):
    """A dict in a config. Of the rotary parameters, only the rotated part of a head and its sections change a size."""

    def __init__(self, value: dict[str, Any], name: str, watch: Watch) -> None:
        super().__init__(value)
        self.name, self.watch = name, watch

    def __getitem__(self, key: Any) -> Any:
        return self._wrapped(pinned(key), super().__getitem__(plain(key)), None)

    def get(self, key: Any, default: Any = None) -> Any:
        return self._wrapped(pinned(key), super().get(plain(key)), default)

    def _wrapped(self, key: Any, value: Any, default: Any) -> Any:
        is_sized = isinstance(value, dict) or key in ("partial_rotary_factor", "mrope_section")
        if not isinstance(key, str) or ("rope_" in self.name and not is_sized):
            return default if value is None else value
        return self.watch.wrap(value, f"{self.name}.{key}", default, nullable=False)


class _Layers:
    """`per_layer_config`"""

    def __init__(self, config: Any) -> None:
        self.config = config

    def __getitem__(self, key: Any) -> Any:
        layer = apply("find", get_attribute(self.config, "layer_types"), key) if isinstance(key, str) else key
        own = copy.copy(_read(self.config, BY_LAYER)[plain(layer)])
        vars(own)[_LAYER] = layer
        return own


class Watch:
    """While it is on, a model's code reads symbols from the config."""

    current: Watch | None = None

    def __init__(self, config: Any, layer_lists: set[str]) -> None:
        self.config, self.layer_lists = copy.deepcopy(config), layer_lists
        self.untouched = config
        self.names: set[str] = set()

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        def read(config: Any, key: str) -> Any:
            caller = sys._getframe(1)
            # A property is a field of its own.
            by_model = is_model_code(caller.f_globals.get("__name__", "")) and not self.reading
            return self.read(config, key) if by_model else _read(config, key)

        self.reading = False
        for prefix, config in sub_configs(self.config):
            vars(config)[_PREFIX] = prefix
        with mock.patch.object(Config, "__getattribute__", read), mock.patch.object(Watch, "current", self):
            yield

    def wrap(self, value: Any, name: str, default: Any = None, nullable: bool = True) -> Any:
        if isinstance(value, dict):
            return _Table(value, name, self)
        if not isinstance(value, int | float | str | list | tuple | None):
            return value
        self.names.add(name)
        if isinstance(default, int | float) and isinstance(value, int | float | None):
            return symbol(plain(default) if value is None else value, ("else", name, expression_of(default)))
        if value is None or nullable:
            decide(("null", name), value is None)
        if isinstance(value, list | tuple):
            return Items(list(value), name, name in self.layer_lists)
        return default if value is None else symbol(value, name)

    def read(self, config: Any, key: str, default: Any = _MISSING) -> Any:
        was_reading, self.reading = self.reading, True
        try:
            value = _read(config, key)
        except AttributeError:
            if default is _MISSING:
                raise
            value = _MISSING
        finally:
            self.reading = was_reading
        own = _read(config, "__dict__")
        if key == "_attn_implementation" and isinstance(value, str):
            return symbol(value, ATTENTION) if value == _read(self.untouched, key) else value
        if key == BY_LAYER and value is not _MISSING:
            return _Layers(config)
        if _PREFIX not in own or key.startswith("_") or key.endswith(_UNWATCHED) or hasattr(value, "expression"):
            return default if value is _MISSING else value
        key = _read(config, "attribute_map").get(key, key)
        name = own[_PREFIX] + key
        if _LAYER in own and key in (
            _member(field(self.untouched, own[_PREFIX][:-1]) or self.untouched, "per_layer_attributes") or ()
        ):
            name = f"{own[_PREFIX]}{BY_LAYER}.{key}"
            self.names.add(name)
            return Items(field(self.untouched, name), name, True)[own[_LAYER]]
        if value is _MISSING:
            return self.wrap(None, name, default)
        if value is None and isinstance(default, int | float):
            default = _MISSING  # `getattr` gives its default only for what is missing
        if isinstance(value, int | float | str) and value != field(self.untouched, name):
            return value  # the model has set it
        if isinstance(value, bool) and key in _compared_by_identity(type(config).__module__):
            self.names.add(name)
            return decide(name, value)
        fallback = default if isinstance(default, int | float) else None
        is_optional = fallback is None or key in getattr(type(config), "__dataclass_fields__", {})
        return self.wrap(value, name, None if is_optional else fallback, is_optional and _may_be_null(config, key))


def get_attribute(holder: Any, key: Any, *default: Any) -> Any:
    watch = Watch.current
    if watch is not None and not watch.reading and isinstance(holder, Config):
        return watch.read(holder, pinned(key), *default)
    return getattr(holder, pinned(key), *default)


def has_attribute(holder: Any, key: Any) -> bool:
    if isinstance(holder, Config) and not hasattr(holder, key):
        get_attribute(holder, key, None)
    return hasattr(holder, key)


def equals(name: str, value: Any) -> Expression:
    return ("null", name) if value is None else ("==", name, constant(value))
