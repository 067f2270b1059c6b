"""PyTorch's functions as a profile's ops. Those that PyTorch builds from others are in `composites`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .building import arange_length, sizes_in
from .composites import COMPOSITES
from .frames import fresh
from .recording import Recorder
from .symbols import NotLearnable, pinned, plain

Described = tuple[str, list[Any], list[Any]]  # an op, its tensors, and its other arguments
_DESCRIBERS: dict[str, Callable[..., Described]] = {}
MOST_PARTS = 12
_results: dict[Any, Any] = {}
_SPELLINGS = {
    "multiply": "mul", "truediv": "div", "true_divide": "div", "divide": "div", "rdiv": "rtruediv", "concat": "cat",
    "concatenate": "cat", "clip": "clamp", "negative": "neg", "invert": "logical_not", "bitwise_not": "logical_not",
    "swapaxes": "transpose", "view": "reshape", "bmm": "matmul", "mm": "matmul", "linalg_vector_norm": "norm",
    "linalg_norm": "norm", "vector_norm": "norm", "special_expit": "sigmoid", "log_sigmoid": "logsigmoid",
    "broadcast_to": "expand", "split_with_sizes": "split", "data": "detach",
}  # fmt: skip
_PLAIN_QUERIES = {
    "dim", "ndim", "device", "is_floating_point", "is_complex", "requires_grad", "is_cuda", "is_meta", "is_nested",
    "stride", "is_contiguous", "element_size", "layout", "grad_fn", "len", "hash", "_set_grad_enabled", "promote_types",
}  # fmt: skip
_READS_VALUES = {"item", "bool", "tolist", "nonzero", "unique", "masked_select", "int", "float", "index", "equal"}


def _describes(names: str) -> Callable[[Callable[..., Described]], None]:
    return lambda describe: _DESCRIBERS.update(dict.fromkeys(names.split(), describe))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _query(tracer: Recorder, name: str, tensor: Any, dim: Any = None) -> Any:
    if name == "dtype":
        return tracer.dtype(tensor)
    sizes = [tracer.size(tensor, axis) for axis in range(tensor.dim())]
    if name == "numel":
        return _product(sizes)
    return torch.Size(sizes) if dim is None else sizes[pinned(dim)]


def _product(sizes: Any) -> Any:
    total = sizes[0] if sizes else 1
    for size in sizes[1:]:
        total = total * size
    return total


def _key(value: Any) -> Any:
    if _is_tensor(value):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_key, value)) if isinstance(value, list | tuple) else (type(value), value)


def _remembered(tracer: Recorder, spelling: str, run: Callable[[], Any], arguments: Any, options: Any) -> Any:
    """PyTorch works out shapes on the meta device in Python, which would be most of a trace's time."""
    with tracer.unseen():
        key = spelling, _key(plain((arguments, *options.items())))
    if key not in _results:
        result = run()
        _results[key] = fresh(result) if _is_tensor(result) else type(result)([fresh(each) for each in result])
    return _results[key]


def trace(tracer: Recorder, spelling: str, run: Callable[[], Any], arguments: Any, options: Any) -> Any:
    is_special = spelling.startswith("__")
    name = spelling.strip("_") if is_special else spelling
    if name in _PLAIN_QUERIES:
        return run()
    if name in ("shape", "size", "numel", "dtype"):
        return _query(tracer, name, *arguments, **options)
    if name in _READS_VALUES and (is_special or name not in _DESCRIBERS):
        raise NotLearnable(f"`{spelling}`, whose result depends on the data")
    if is_special and name in ("iadd", "isub", "imul", "idiv", "itruediv", "iand", "ior"):
        name = name[1:] + "_"
    if is_special and name in ("radd", "rmul", "rand", "ror"):
        name = name[1:]
    in_place = name.endswith("_") or bool(options.get("inplace"))
    name = _SPELLINGS.get(name.rstrip("_"), name.rstrip("_"))
    options = {key: value for key, value in options.items() if key not in ("inplace", "_stacklevel", "device")}
    if "input" in options:
        arguments = (options.pop("input"), *arguments)
    if name in COMPOSITES:
        return COMPOSITES[name](tracer, *arguments, **options)
    if name not in _DESCRIBERS:
        raise NotLearnable(f"the op `{spelling}`")
    result = _remembered(tracer, spelling, run, arguments, options)
    op, inputs, stated = _DESCRIBERS[name](name, result, *arguments, **options)
    if in_place:
        tracer.overwrite(op + "_", inputs, stated)
        return arguments[0]
    made = [fresh(each) for each in ((result,) if _is_tensor(result) else result)]
    tracer.emit(op, inputs, stated, made)
    return made[0] if _is_tensor(result) else type(result)(made)


def _real_dtype(tensor: Any) -> Any:
    with torch._C.DisableTorchFunction():
        return tensor.dtype


@_describes("zeros ones empty full rand randn arange linspace eye tensor as_tensor")
def _made(name: str, result: Any, *arguments: Any, dtype: Any = None, **options: Any) -> Described:
    if name == "arange":
        shape = [arange_length(arguments, {key: options[key] for key in ("start", "end", "step") if key in options})]
    elif name == "eye":
        shape = [arguments[0], arguments[-1]]
    elif name == "linspace":
        shape = [options.get("steps", arguments[-1])]
    elif name.endswith("tensor"):
        with torch._C.DisableTorchFunction():
            shape = list(result.shape)
    else:
        shape = sizes_in((options["size"],) if "size" in options else arguments[: 1 if name == "full" else None])
    return "new", [], [_real_dtype(result) if dtype is None else dtype, *shape]


@_describes("new_zeros new_ones new_empty new_full new_tensor")
def _made_beside(name: str, result: Any, x: Any, *arguments: Any, dtype: Any = None, **options: Any) -> Described:
    return _made_by(name.removeprefix("new_"), result, *arguments, dtype=x.dtype if dtype is None else dtype, **options)


_made_by = _DESCRIBERS["zeros"]


@_describes("zeros_like ones_like empty_like full_like rand_like randn_like")
def _made_like(_name: str, _result: Any, x: Any, *_: Any, dtype: Any = None, **_options: Any) -> Described:
    return "like", [x], [x.dtype if dtype is None else dtype]


@_describes("to type type_as float half bfloat16 double long int bool")
def _cast(name: str, result: Any, x: Any, *arguments: Any, **options: Any) -> Described:
    dtype = x.dtype if name == "to" else _real_dtype(result)
    for each in (*arguments, *options.values()):
        if _is_tensor(each) or isinstance(plain(each), torch.dtype):
            dtype = each.dtype if _is_tensor(each) else each
    return "cast", [x], [dtype]


@_describes("reshape expand permute repeat")
def _by_sizes(name: str, _result: Any, x: Any, *sizes: Any, **named: Any) -> Described:
    stated = sizes_in((*sizes, *named.values()))
    if not all(isinstance(size, int) for size in stated):
        raise NotLearnable("a view as another dtype")
    return name, [x], stated


@_describes("transpose unsqueeze")
def _by_axes(name: str, _result: Any, x: Any, *axes: Any, **named: Any) -> Described:
    return name, [x], [*axes, *named.values()]


@_describes("squeeze")
def _squeeze(_name: str, _result: Any, x: Any, dim: Any = None) -> Described:
    return "squeeze", [x], _axes(x, dim)


@_describes("select")
def _select(_name: str, _result: Any, x: Any, dim: Any, index: Any) -> Described:
    return "select", [x], [dim]


@_describes("split chunk")
def _split(name: str, result: Any, x: Any, *arguments: Any, dim: Any = 0, **named: Any) -> Described:
    sizes, dim = (*arguments, *named.values(), dim)[:2]
    if isinstance(sizes, int):
        whole = x.shape[dim]
        each = (whole + sizes - 1) // sizes if name == "chunk" else sizes
        if len(result) > MOST_PARTS:
            raise NotLearnable(f"a split into over {MOST_PARTS} parts")
        count = min(pinned(sizes), len(result)) if name == "chunk" else pinned((whole + each - 1) // each)
        sizes = [*[each] * (count - 1), whole - each * (count - 1)]
    return "split", [x], [dim, *sizes]


@_describes("cat")
def _cat(_name: str, _result: Any, tensors: Any, dim: Any = 0, axis: Any = None) -> Described:
    return "cat", list(tensors), [dim if axis is None else axis]


@_describes("pad")
def _pad(_name: str, _result: Any, x: Any, pad: Any, *_: Any, **_options: Any) -> Described:
    return "pad", [x], list(pad)


@_describes("repeat_interleave")
def _interleave(_name: str, _result: Any, x: Any, repeats: Any, dim: Any = None, **_options: Any) -> Described:
    if _is_tensor(repeats) or dim is None:
        raise NotLearnable("`repeat_interleave` without a number of copies and an axis")
    return "repeat_interleave", [x], [dim, repeats]


@_describes(
    "contiguous clone detach neg exp expm1 log log1p sqrt rsqrt reciprocal abs sin cos tanh sigmoid relu silu gelu "
    "softplus logsigmoid elu leaky_relu erf floor ceil round sign tril triu roll flip cumsum nan_to_num"
)
def _unary(name: str, _result: Any, x: Any, *_: Any, **_options: Any) -> Described:
    return name, [x], []


@_describes("fill zero uniform normal exponential fill_diagonal")
def _filled(_name: str, _result: Any, x: Any, *_: Any, **_options: Any) -> Described:
    return "mul_number", [x], [False]


@_describes("add sub mul div")
def _arithmetic(name: str, _result: Any, x: Any, other: Any, rounding_mode: Any = None, alpha: Any = 1) -> Described:
    if rounding_mode:
        return "indices", [each for each in (x, other) if _is_tensor(each)], []
    if _is_tensor(x) and _is_tensor(other):
        return name, [x, other], []
    tensor, number = (x, other) if _is_tensor(x) else (other, x)
    is_real = name == "div" or isinstance(number, float)
    return "add_number" if name in ("add", "sub") else "mul_number", [tensor], [is_real]


@_describes("rsub")
def _from_number(_name: str, _result: Any, x: Any, number: Any) -> Described:
    return "mul_number", [x], [isinstance(number, float)]


@_describes("pow rpow")
def _power(name: str, _result: Any, x: Any, exponent: Any) -> Described:
    if _is_tensor(x) and _is_tensor(exponent):
        return "maximum", [x, exponent], []  # it saves both too
    return ("pow", [x], []) if name == "pow" and _is_tensor(x) else ("exp", [x if _is_tensor(x) else exponent], [])


@_describes("floordiv floor_divide mod remainder fmod and or xor bitwise_and bitwise_or bitwise_xor lshift rshift")
def _on_indices(_name: str, _result: Any, *operands: Any) -> Described:
    return "indices", [each for each in operands if _is_tensor(each)], []


@_describes("eq ne lt le gt ge logical_and logical_or logical_not isnan isinf isfinite isneginf")
def _comparison(_name: str, _result: Any, *operands: Any) -> Described:
    return "compare", [each for each in operands if _is_tensor(each)], []


@_describes("where")
def _where(_name: str, result: Any, condition: Any, x: Any = None, y: Any = None) -> Described:
    return "where", [condition, *(each if _is_tensor(each) else None for each in (x, y))], [_real_dtype(result)]


@_describes("masked_fill")
def _masked_fill(_name: str, _result: Any, x: Any, mask: Any, value: Any) -> Described:
    return "masked_fill", [x, mask], []


@_describes("clamp clamp_min clamp_max")
def _clamp(_name: str, _result: Any, x: Any, *bounds: Any, **named: Any) -> Described:
    given = [bound for bound in (*bounds, *named.values()) if bound is not None]
    tensors = [bound for bound in given if _is_tensor(bound)]
    return ("maximum", [x, tensors[0]], []) if tensors else ("clamp", [x], [len(given)])


@_describes("maximum minimum copysign")
def _maximum(_name: str, _result: Any, x: Any, other: Any) -> Described:
    return "maximum", [x, other], []


def _axes(x: Any, dim: Any) -> list[Any]:
    return list(range(x.dim())) if dim is None else list(dim) if isinstance(dim, list | tuple) else [dim]


@_describes("sum mean amax amin logsumexp any all argmax argmin")
def _reduce(
    name: str, _r: Any, x: Any, dim: Any = None, keepdim: Any = False, dtype: Any = None, **other: Any
) -> Described:
    op = {"amin": "amax", "all": "any", "argmin": "argmax"}.get(name, name)
    return op, [x], [other.get("keepdims", keepdim), dtype, *_axes(x, other.get("axis", dim))]


@_describes("var std")
def _spread(name: str, _result: Any, x: Any, dim: Any = None, *_: Any, keepdim: Any = False, **_o: Any) -> Described:
    return name, [x], [keepdim, None, *_axes(x, dim)]


@_describes("norm")
def _norm(_name: str, _r: Any, x: Any, p: Any = 2, dim: Any = None, keepdim: Any = False, **other: Any) -> Described:
    return "norm", [x], [keepdim, other.get("dtype"), *_axes(x, dim)]


@_describes("max min")
def _extreme(_name: str, _result: Any, x: Any, dim: Any = None, keepdim: Any = False) -> Described:
    if _is_tensor(dim):
        return "maximum", [x, dim], []
    return ("amax", [x], [False, None, *_axes(x, None)]) if dim is None else ("top_k", [x], [dim, 1, keepdim])


@_describes("topk")
def _top_k(_name: str, _result: Any, x: Any, k: Any, dim: Any = -1, *_: Any, **_options: Any) -> Described:
    return "top_k", [x], [dim, k, True]


@_describes("sort cummax")
def _sort(_name: str, _result: Any, x: Any, dim: Any = -1, *_: Any, **_options: Any) -> Described:
    return "top_k", [x], [dim, x.shape[dim], True]


@_describes("softmax log_softmax")
def _softmax(name: str, _result: Any, x: Any, dim: Any = None, dtype: Any = None) -> Described:
    return name, [x], [dtype]


@_describes("gather")
def _gather(_name: str, _result: Any, x: Any, dim: Any, index: Any) -> Described:
    return "gather", [x, index], []


@_describes("scatter scatter_add index_add index_copy")
def _scatter(_name: str, _r: Any, x: Any, dim: Any, index: Any, src: Any = None, **_options: Any) -> Described:
    return "scatter", [x, index, src if _is_tensor(src) else None], []


@_describes("copy")
def _copy(_name: str, _result: Any, x: Any, source: Any) -> Described:
    return "assign", [x, source], []


@_describes("searchsorted")
def _search(_name: str, result: Any, _sorted: Any, values: Any, **_options: Any) -> Described:
    return "like", [values], [_real_dtype(result)]


@_describes("one_hot")
def _one_hot(_name: str, _result: Any, x: Any, num_classes: Any) -> Described:
    return "new", [], [torch.int64, *x.shape, num_classes]


@_describes("dropout")
def _dropout(_name: str, _result: Any, x: Any, p: Any = 0.5, training: Any = True, **named: Any) -> Described:
    return "dropout", [x], [p if named.get("train", training) else 0]


@_describes("matmul")
def _matmul(_name: str, _result: Any, x: Any, other: Any) -> Described:
    return "matmul", [x, other], []


@_describes("linear")
def _linear(_name: str, _result: Any, x: Any, weight: Any, bias: Any = None) -> Described:
    return "linear", [x, weight, bias], []


@_describes("embedding")
def _embedding(_name: str, _result: Any, ids: Any, weight: Any, *_: Any, **_options: Any) -> Described:
    return "embedding", [ids, weight], []


@_describes("conv1d")
def _convolve(
    _name: str, _result: Any, x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: Any = 1,
) -> Described:  # fmt: skip
    return "conv1d", [x, weight, bias], [sizes_in((each,))[0] for each in (stride, padding, dilation)]


@_describes("layer_norm rms_norm")
def _normalized(
    name: str, _r: Any, x: Any, normalized_shape: Any, weight: Any = None, *rest: Any, **named: Any
) -> Described:
    if len(normalized_shape) != 1:
        raise NotLearnable(f"`{name}` over several axes")
    bias = named.get("bias", rest[0] if rest and name == "layer_norm" else None)
    return name, [x, weight, bias], []


@_describes("scaled_dot_product_attention")
def _attention(
    _name: str, _result: Any, query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: Any = 0.0, **_: Any
) -> Described:
    return "sdpa", [query, key, value, attn_mask], [dropout_p]


@_describes("cross_entropy")
def _cross_entropy(_name: str, _result: Any, logits: Any, target: Any, *_: Any, **_options: Any) -> Described:
    return "cross_entropy", [logits, target], []
