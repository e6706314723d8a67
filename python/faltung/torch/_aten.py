"""ATen's array operations, in Faltung's functions. A rule gets the node, and then its arguments."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch

import faltung as ft

from ._strides import Order, hint, inverse, memory_order

Rule = Callable[..., Any]
RULES: dict[Any, Rule] = {}
# PyTorch computes 16-bit floats in float32 inside each operation, so they are left to it.
DTYPES = {
    getattr(torch, name): name
    for name in ("float32", "float64", "int64", "int32", "int8", "uint8", "bool")
}


class Unsupported(Exception):
    """These arguments have no translation, so the operation stays in PyTorch."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    """A name is "add.Tensor", or "relu" for the default overload."""

    def register(function: Rule) -> Rule:
        for name in names:
            packet, _, overload = name.partition(".")
            RULES[getattr(getattr(torch.ops.aten, packet), overload or "default")] = function
        return function

    return register


def result_type(node: Any) -> str:
    return DTYPES[node.meta["val"].dtype]


def elementwise(function: Rule, *names: str) -> None:
    """PyTorch computes in the type of the result."""

    def promoted(node: Any, *args: Any, **kwargs: Any) -> Any:
        return function(
            *(x.astype(result_type(node)) if isinstance(x, ft.Expr) else x for x in args), **kwargs
        )

    rule(*names)(promoted)


def plain(function: Rule, *names: str) -> None:
    rule(*names)(lambda _node, *args, **kwargs: function(*args, **kwargs))


def _scaled(x: Any, alpha: float) -> Any:
    return x if alpha == 1 else x * alpha


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    return {None: ft.divide, "floor": ft.floor_divide, "trunc": ft.trunc_divide}[rounding_mode](
        a, b
    )


def _power(x: Any, y: Any) -> Any:
    return ft.square(x) if not isinstance(y, ft.Expr) and y == 2 else ft.power(x, y)


def _elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return _scaled(ft.where(x > 0, x, _scaled(ft.expm1(_scaled(x, input_scale)), alpha)), scale)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "none":
        return ft.gelu(x)
    return 0.5 * x * (1 + ft.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * ft.square(x))))


_SAME_NAMES = """abs ceil cos cosh erf exp expm1 floor log log1p relu round sigmoid sign silu sin
sinh sqrt tan tanh"""
for _name in _SAME_NAMES.split():
    elementwise(getattr(ft, _name), _name)
for _name in "acos", "acosh", "asin", "asinh", "atan", "atanh":
    elementwise(getattr(ft, f"arc{_name[1:]}"), _name)
elementwise(lambda a, b, alpha=1: a + _scaled(b, alpha), "add.Tensor", "add.Scalar")
elementwise(lambda a, b, alpha=1: a - _scaled(b, alpha), "sub.Tensor", "sub.Scalar")
elementwise(ft.multiply, "mul.Tensor", "mul.Scalar")
elementwise(_divide, "div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
elementwise(ft.remainder, "remainder.Tensor", "remainder.Scalar")
elementwise(ft.fmod, "fmod.Tensor", "fmod.Scalar")
elementwise(_power, "pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
elementwise(ft.negative, "neg")
elementwise(ft.minimum, "minimum")
elementwise(ft.maximum, "maximum")
elementwise(lambda x: 1 / x, "reciprocal")
elementwise(lambda x: 1 / ft.sqrt(x), "rsqrt")
elementwise(ft.clip, "clamp", "clamp.Tensor")
elementwise(lambda x, low=-1, high=1: ft.clip(x, low, high), "hardtanh")
elementwise(lambda x, slope=0.01: ft.leaky_relu(x, slope), "leaky_relu")
elementwise(_gelu, "gelu")
elementwise(_elu, "elu")
elementwise(lambda x: ft.log(x) / math.log(2), "log2")
elementwise(lambda x: ft.log(x) / math.log(10), "log10")
elementwise(lambda x: ft.where(x < 0, ft.ceil(x), ft.floor(x)), "trunc")
for _name, _ours in {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}.items():
    plain(getattr(ft, _ours), f"{_name}.Tensor", f"{_name}.Scalar")
for _name in "logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf":
    plain(getattr(ft, _name), _name)


@rule("bitwise_and.Tensor", "bitwise_or.Tensor", "bitwise_xor.Tensor", "bitwise_not")
def _on_masks(node: Any, *masks: Any) -> Any:
    if result_type(node) != "bool":
        raise Unsupported
    return getattr(ft, node.target.overloadpacket.__name__.replace("bitwise", "logical"))(*masks)


@rule("where.self")
def _where(node: Any, condition: Any, a: Any, b: Any) -> Any:
    return ft.where(condition, a.astype(result_type(node)), b.astype(result_type(node)))


# Making arrays. `translate` gives each result its traced type.
plain(lambda x, *_, **__: x, "clone", "alias", "detach", "_to_copy", "lift_fresh_copy")
plain(lambda x, source, *_: ft.broadcast_to(source, x.shape), "copy")
plain(
    lambda shape, *_, **__: ft.zeros(shape),
    "empty.memory_format",
    "empty_strided",
    "empty_permuted",
)
plain(lambda _x, shape, *_, **__: ft.zeros(shape), "new_empty_strided")
plain(lambda x, axis: x.shape[axis], "sym_size.int")
plain(lambda x: math.prod(x.shape), "sym_numel")
rule("full")(lambda node, shape, value, **_: ft.full(shape, value, result_type(node)))
rule("full_like")(lambda node, x, value, **_: ft.full(x.shape, value, result_type(node)))
rule("scalar_tensor")(lambda node, value, **_: ft.full((), value, result_type(node)))


@rule("arange.start_step")
def _arange(_node: Any, start: float, end: float, step: float = 1, **_: Any) -> Any:
    steps = ft.arange(max(math.ceil((end - start) / step), 0))
    is_whole = isinstance(start, int) and isinstance(step, int)
    return (steps if is_whole else steps.astype("float64")) * step + start


# Moving elements.
def along(axis: int, ndim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % ndim), index)


def _from_start(index: Any) -> Any:
    """Where PyTorch refuses a negative index, such as a label of -1, it must not wrap around."""
    return ft.where(index < 0, 2**31 - 1, index)


plain(ft.reshape, "view", "_unsafe_view")
plain(ft.transpose, "permute")
plain(ft.expand_dims, "unsqueeze")
plain(ft.flip, "flip")
plain(ft.tile, "repeat")
plain(lambda x, axis, index: x[along(axis, x.ndim, index)], "select.int")
plain(lambda x, axis, index: ft.take(x, _from_start(index), axis), "index_select")
plain(lambda table, index, *_, **__: ft.take(table, _from_start(index), 0), "embedding")


@rule("slice.Tensor")
def _slice(
    _node: Any, x: Any, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    return x[along(axis, x.ndim, slice(*slice(start, end, step).indices(x.shape[axis])))]


@rule("slice_scatter")
def _slice_scatter(node: Any, x: Any, source: Any, *where: Any) -> Any:
    def placed(values: Any) -> Any:
        return gradient(lambda whole: _slice(node, whole, *where), x.shape, values)

    if not str(x.dtype).startswith("float"):
        raise Unsupported
    is_zero = node.args[0].target is torch.ops.aten.full.default and node.args[0].args[1] == 0
    return placed(source) if is_zero else ft.where(placed(ft.ones_like(source)), placed(source), x)


@rule("select_scatter")
def _select_scatter(node: Any, x: Any, source: Any, axis: int, index: int) -> Any:
    index %= x.shape[axis]
    return _slice_scatter(node, x, ft.expand_dims(source, axis), axis, index, index + 1)


def gradient(linear: Rule, shape: Sequence[int], cotangent: Any) -> Any:
    """Of a linear function of an array of this shape."""
    x = ft.stop_gradient(ft.zeros(shape, cotangent.dtype))
    return ft.vjp(linear(x), x, cotangent)


@rule("squeeze.dim", "squeeze.dims")
def _squeeze(_node: Any, x: Any, axes: Any) -> Any:
    listed = [axes] if isinstance(axes, int) else axes
    return ft.squeeze(x, [axis for axis in listed if x.ndim > 0 and x.shape[axis] == 1])


@rule("expand")
def _expand(_node: Any, x: Any, shape: Sequence[int], **_: Any) -> Any:
    return ft.broadcast_to(
        x, [x.shape[i - len(shape)] if n == -1 else n for i, n in enumerate(shape)]
    )


def _stored_order(node: Any, shape: Sequence[int], strides: Sequence[int], offset: Any) -> Order:
    """The order in memory of a view's axes, if it and the node's operand each fill all of it."""
    own = node.args[0].meta["val"]
    order = tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))
    sizes = [shape[axis] for axis in order]
    is_dense = all(
        sizes[i] == 1 or strides[axis] == math.prod(sizes[i + 1 :]) for i, axis in enumerate(order)
    )
    if (
        not is_dense
        or offset
        or hint(own.storage_offset())
        or not own.permute(memory_order(own)).is_contiguous()
    ):
        raise Unsupported
    return order


def _reinterpreted(x: Any, order: Order, shape: Sequence[int], new_order: Order) -> Any:
    stored = ft.reshape(ft.transpose(x, order), [shape[axis] for axis in new_order])
    return ft.transpose(stored, inverse(new_order))


@rule("as_strided")
def _as_strided(node: Any, x: Any, shape: Sequence[int], strides: Any, offset: Any = None) -> Any:
    order = _stored_order(node, shape, strides, offset)
    return _reinterpreted(x, memory_order(node.args[0].meta["val"]), shape, order)


@rule("as_strided_scatter")
def _as_strided_scatter(
    node: Any, x: Any, source: Any, shape: Any, strides: Any, offset: Any = None
) -> Any:
    order = _stored_order(node, shape, strides, offset)
    return _reinterpreted(source, order, x.shape, memory_order(node.args[0].meta["val"]))


@rule("cat")
def _cat(node: Any, parts: Sequence[Any], axis: int = 0) -> Any:
    # PyTorch lets an empty vector stand among arrays of any rank.
    kept = [x for x in parts if x.shape != (0,)] or parts
    return ft.concat([x.astype(result_type(node)) for x in kept], axis)


@rule("split_with_sizes")
def _split(_node: Any, x: Any, sizes: Sequence[int], axis: int = 0) -> Any:
    return ft.split(x, [sum(sizes[:i]) for i in range(1, len(sizes))], axis)


@rule(
    "constant_pad_nd",
    "reflection_pad1d",
    "reflection_pad2d",
    "reflection_pad3d",
    "replication_pad1d",
    "replication_pad2d",
    "replication_pad3d",
)
def _pad(node: Any, x: Any, pads: Sequence[int], value: float = 0) -> Any:
    sides = [(0, 0)] * (x.ndim - len(pads) // 2) + list(zip(pads[-2::-2], pads[::-2], strict=True))
    x = x[
        tuple(slice(max(-a, 0), n - max(-b, 0)) for (a, b), n in zip(sides, x.shape, strict=True))
    ]
    mode: Any = {"con": "constant", "ref": "reflect", "rep": "edge"}[node.target.__name__[:3]]
    if mode != "constant" and min(pads) < 0:
        raise Unsupported
    return ft.pad(x, [(max(a, 0), max(b, 0)) for a, b in sides], mode, constant_values=value)


@rule(
    *(f"{kind}_pad{rank}d_backward" for kind in ("reflection", "replication") for rank in (1, 2, 3))
)
def _pad_backward(node: Any, dy: Any, x: Any, pads: Sequence[int]) -> Any:
    return gradient(lambda x: _pad(node, x, pads), x.shape, dy)


def _corner(x: Any, index: Any, axis: int) -> Any:
    return x[tuple(slice(None if i == axis % x.ndim else n) for i, n in enumerate(index.shape))]


plain(
    lambda x, axis, index, **_: ft.take_along_axis(
        _corner(x, index, axis), _from_start(index), axis
    ),
    "gather",
)


@rule("scatter.src", "scatter.value", "scatter_add")
def _scatter(node: Any, x: Any, axis: int, index: Any, source: Any) -> Any:
    if _corner(x, index, axis).shape != x.shape:
        raise Unsupported
    if isinstance(source, ft.Expr):
        source = source[tuple(map(slice, index.shape))]
    mode: Any = "add" if "add" in node.target.__name__ else "replace"
    return ft.put_along_axis(x, _from_start(index), source, axis, mode=mode)


def _flat_index(x: Any, indices: Sequence[Any]) -> tuple[Any, Any, int]:
    """x with a run of indexed axes made one, the positions on that axis, and its number."""
    axes = [i for i, index in enumerate(indices) if index is not None]
    if axes[-1] - axes[0] >= len(axes) or any(indices[i].dtype in ("bool", "uint8") for i in axes):
        raise Unsupported
    flat = ft.zeros((), "int64")
    for i in axes:
        flat = flat * x.shape[i] + ft.take(ft.arange(x.shape[i]), indices[i])
    merged = math.prod(x.shape[i] for i in axes)
    return ft.reshape(x, (*x.shape[: axes[0]], merged, *x.shape[axes[-1] + 1 :])), flat, axes[0]


plain(lambda x, indices: ft.take(*_flat_index(x, indices)), "index.Tensor", "_unsafe_index.Tensor")


@rule("index_put", "_unsafe_index_put")
def _index_put(
    _node: Any, x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False
) -> Any:
    rows, flat, axis = _flat_index(x, indices)
    values = ft.broadcast_to(values, ft.take(rows, flat, axis).shape)
    count = math.prod(flat.shape)
    values = ft.reshape(values, (*rows.shape[:axis], count, *rows.shape[axis + 1 :]))
    places = ft.reshape(flat, [count if i == axis else 1 for i in range(rows.ndim)])
    mode: Any = "add" if accumulate else "replace"
    return ft.reshape(ft.put_along_axis(rows, places, values, axis, mode=mode), x.shape)


# Reductions and products.
def reduction(function: Rule, *names: str) -> None:
    def reduced(x: Any, axes: Any = None, keepdim: bool = False, **_: Any) -> Any:
        return function(x, None if axes in ([], ()) or x.ndim == 0 else axes, keepdims=keepdim)

    (plain if function in (ft.argmax, ft.argmin, ft.any) else elementwise)(reduced, *names)


reduction(ft.sum, "sum", "sum.dim_IntList")
reduction(ft.mean, "mean", "mean.dim")
reduction(ft.prod, "prod", "prod.dim_int")
reduction(ft.max, "amax", "max")
reduction(ft.min, "amin", "min")
reduction(ft.any, "any", "any.dim", "any.dims")
reduction(ft.argmax, "argmax")
reduction(ft.argmin, "argmin")
elementwise(lambda x, axis, **_: ft.cumsum(x, axis), "cumsum")
plain(ft.matmul, "mm", "bmm")
plain(lambda x, axis, _to_float: ft.softmax(x, axis), "_softmax")
plain(lambda x, axis, _to_float: ft.log_softmax(x, axis), "_log_softmax")


@rule("linalg_vector_norm")
def _vector_norm(
    node: Any, x: Any, order: float = 2, axes: Any = None, keepdim: bool = False, **_: Any
) -> Any:
    if order not in (1, 2):
        raise Unsupported
    x = x.astype(result_type(node))
    total = ft.sum(ft.abs(x) if order == 1 else ft.square(x), axes or None, keepdims=keepdim)
    return total if order == 1 else ft.sqrt(total)


@rule("max.dim", "min.dim")
def _extreme(node: Any, x: Any, axis: int, keepdim: bool = False) -> Any:
    name = node.target.overloadpacket.__name__
    return [getattr(ft, each)(x, axis, keepdims=keepdim) for each in (name, f"arg{name}")]


@rule("var.correction", "var_mean.correction")
def _var(node: Any, x: Any, axes: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    spread = ft.var(x, axes or None, ddof=1 if correction is None else correction, keepdims=keepdim)
    return (
        [spread, ft.mean(x, axes or None, keepdims=keepdim)]
        if "mean" in node.target.__name__
        else spread
    )


@rule("addmm")
def _addmm(_node: Any, bias: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
    terms = [_scaled(a @ b, alpha), *([_scaled(bias, beta)] if beta != 0 else [])]
    return reduce(ft.add, terms)
