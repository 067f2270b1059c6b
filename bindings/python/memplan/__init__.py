"""What a fine-tuning run will hold on each GPU and on the host, and whether it will run.

>>> result = memplan.estimate("sft.yaml", model="meta-llama/Meta-Llama-3-8B", gpu="A40")
>>> result.verdict, result.gpu.peak_allocated
"""

from . import _native
from ._errors import (
    CancelledError,
    InputError,
    InternalError,
    MemplanError,
    MemplanWarning,
    MissingPackageError,
    TimedOutError,
    UnknownModelError,
    UnsupportedError,
    WillFailError,
)

__version__ = _native.version()

# MemplanCallback is left out, since `import *` would then import transformers.
__all__ = [
    "Calibration",
    "CancelledError",
    "Explanation",
    "InputError",
    "InternalError",
    "MemplanError",
    "MemplanWarning",
    "MissingPackageError",
    "Plan",
    "Plans",
    "Result",
    "RowLengths",
    "Sweep",
    "TimedOutError",
    "UnknownModelError",
    "UnsupportedError",
    "WillFailError",
    "calibrate",
    "check",
    "estimate",
    "explain",
    "learn",
    "list_checks",
    "list_families",
    "list_gpus",
    "list_models",
    "list_nodes",
    "list_settings",
    "peak_allocated",
    "plan",
    "row_lengths",
    "schema",
    "sweep",
]

# Each module is imported when it is first used, so that the command starts quickly.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api import (
        check,
        estimate,
        list_checks,
        list_families,
        list_gpus,
        list_models,
        list_nodes,
        list_settings,
        peak_allocated,
        schema,
    )
    from ._calibration import Calibration, calibrate
    from ._callback import MemplanCallback as MemplanCallback
    from ._explain import Explanation, explain
    from ._learn import learn
    from ._lengths import RowLengths, row_lengths
    from ._plan import Plan, Plans, plan
    from ._result import Result
    from ._sweep import Sweep, sweep
else:
    _MODULES = {
        "Explanation": "_explain",
        "explain": "_explain",
        "learn": "_learn",
        "MemplanCallback": "_callback",
        "Result": "_result",
        "RowLengths": "_lengths",
        "row_lengths": "_lengths",
        "Sweep": "_sweep",
        "sweep": "_sweep",
        "Calibration": "_calibration",
        "calibrate": "_calibration",
        "Plan": "_plan",
        "Plans": "_plan",
        "plan": "_plan",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__ and name not in _MODULES:
            raise AttributeError(f"module 'memplan' has no attribute {name!r}")
        from importlib import import_module

        globals()[name] = getattr(import_module(f"memplan.{_MODULES.get(name, '_api')}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
