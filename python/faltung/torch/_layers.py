"""ATen's convolutions, pools, norms and attention, with their gradients."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import faltung as ft

from ._aten import RULES, Unsupported, along, gradient, plain, rule

__all__ = ["RULES"]


def _each_axis(values: Sequence[int], rank: int) -> list[int]:
    return list(values) * rank if len(values) == 1 else list(values)


def _channels(values: Any, like: Any) -> Any:
    return ft.reshape(values, (-1, *[1] * (like.ndim - 2)))


def _pixels(x: Any) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def _conv_options(x: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> dict[str, Any]:
    lists = {"stride": stride, "padding": padding, "dilation": dilation}
    return {name: _each_axis(each, x.ndim - 2) for name, each in lists.items()} | {"groups": groups}


@rule("convolution")
def _convolution(_node: Any, x: Any, w: Any, bias: Any, *geometry: Any) -> Any:
    stride, padding, dilation, transposed, extra, groups = geometry
    options = _conv_options(x, stride, padding, dilation, groups)
    if transposed:
        options["output_padding"] = _each_axis(extra, x.ndim - 2)
        return ft.conv_transpose(x, w, bias, **options)
    return ft.conv(x, w, bias, **options)


@rule("convolution_backward")
def _convolution_backward(_node: Any, dy: Any, x: Any, w: Any, _bias: Any, *geometry: Any) -> Any:
    stride, padding, dilation, transposed, extra, groups, wanted = geometry
    options = _conv_options(x, stride, padding, dilation, groups)
    if transposed:
        y: Any = partial(ft.conv_transpose, output_padding=_each_axis(extra, x.ndim - 2), **options)
        dx, dw = gradient(lambda x: y(x, w), x.shape, dy), gradient(partial(y, x), w.shape, dy)
    else:
        dx = ft.conv_input_grad(dy, w, x.shape[2:], **options)
        dw = ft.conv_weight_grad(x, dy, w.shape[2:], **options)
    return _only(wanted, dx, dw, ft.sum(dy, _pixels(dy)))


def _only(wanted: Sequence[bool], *gradients: Any) -> list[Any]:
    return [each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True)]


def _vjp(function: Any, operands: Sequence[Any], cotangent: Any) -> list[Any]:
    """An operand may be None, and one may be computed from another."""
    own = [x if x is None else ft.stop_gradient(x) for x in operands]
    found = iter(ft.vjp(function(*own), [x for x in own if x is not None], cotangent))
    return [x if x is None else next(found) for x in own]


def _pool(
    node: Any, pool: Any, x: Any, window: Any, stride: Any, padding: Any, **options: Any
) -> Any:
    rank = 3 if "3d" in node.target.__name__ else 2
    if x.ndim != rank + 2:
        raise Unsupported
    return pool(
        x,
        _each_axis(window, rank),
        stride=_each_axis(stride or window, rank),
        padding=_each_axis(padding, rank),
        **options,
    )


def _max_pool(
    node: Any,
    x: Any,
    window: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Any:
    spread = _each_axis(dilation, x.ndim - 2)
    return _pool(
        node, ft.max_pool, x, window, stride, padding, dilation=spread, ceil_mode=ceil_mode
    )


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool_with_indices(node: Any, *arguments: Any) -> Any:
    if any(user.args[1] == 1 and user.users for user in node.users):
        raise Unsupported
    return _max_pool(node, *arguments), None


@rule("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
def _max_pool_backward(node: Any, dy: Any, x: Any, *geometry: Any) -> Any:
    return _vjp(lambda x: _max_pool(node, x, *geometry[:-1]), [x], dy)[0]


@rule("avg_pool2d", "avg_pool3d")
def _avg_pool(
    node: Any,
    x: Any,
    window: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    pool = (
        partial(ft.avg_pool, count_include_pad=count_include_pad)
        if divisor is None
        else ft.sum_pool
    )
    y = _pool(node, pool, x, window, stride, padding, ceil_mode=ceil_mode)
    return y if divisor is None else y / divisor


@rule("avg_pool2d_backward", "avg_pool3d_backward")
def _avg_pool_backward(node: Any, dy: Any, x: Any, *geometry: Any) -> Any:
    return gradient(lambda x: _avg_pool(node, x, *geometry), x.shape, dy)


def _adaptive_avg_pool(x: Any, sizes: Sequence[int]) -> Any:
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        length = x.shape[axis]
        if length % size == 0:
            x = ft.mean(
                ft.reshape(x, (*x.shape[:axis], size, length // size, *x.shape[axis + 1 :])),
                axis + 1,
            )
        else:
            bins = (slice(i * length // size, -(-(i + 1) * length // size)) for i in range(size))
            x = ft.stack([ft.mean(x[along(axis, x.ndim, each)], axis) for each in bins], axis)
    return x


plain(_adaptive_avg_pool, "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")


@rule("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def _adaptive_avg_pool_backward(node: Any, dy: Any, x: Any) -> Any:
    sizes = dy.shape[-3 if "3d" in node.target.__name__ else -2 :]
    return gradient(partial(_adaptive_avg_pool, sizes=sizes), x.shape, dy)


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    y = x if weight is None else x * _channels(weight, x)
    return y if bias is None else y + _channels(bias, x)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    _node: Any, x: Any, weight: Any, bias: Any, mean: Any, var: Any, _momentum: float, eps: float
) -> Any:
    return ft.batch_norm(x, weight, bias, mean, var, epsilon=eps), ft.zeros(0), ft.zeros(0)


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_of_batch(
    _node: Any, x: Any, weight: Any, bias: Any, training: bool, _momentum: float, eps: float
) -> Any:
    if not training:
        raise Unsupported
    mean, var = ft.mean(x, _pixels(x)), ft.var(x, _pixels(x))
    factor = 1 / ft.sqrt(var + eps)
    return (
        _affine(x - _channels(mean, x), factor if weight is None else factor * weight, bias),
        mean,
        factor,
    )


@rule("_native_batch_norm_legit_functional")
def _batch_norm_training(
    node: Any,
    x: Any,
    weight: Any,
    bias: Any,
    old_mean: Any,
    old_var: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if not training:
        return (
            *_batch_norm(node, x, weight, bias, old_mean, old_var, momentum, eps),
            old_mean,
            old_var,
        )
    y, mean, factor = _batch_norm_of_batch(node, x, weight, bias, True, momentum, eps)
    count = math.prod(x.shape) // x.shape[1]
    unbiased = ft.var(x, _pixels(x)) * (count / max(count - 1, 1))
    moved = [
        (1 - momentum) * old + momentum * new
        for old, new in [(old_mean, mean), (old_var, unbiased)]
    ]
    return y, mean, factor, *moved


@rule("native_batch_norm_backward")
def _batch_norm_backward(_node: Any, dy: Any, x: Any, weight: Any, *rest: Any) -> Any:
    running_mean, running_var, mean, factor, training, eps, wanted = rest
    if not training:
        mean, factor = running_mean, 1 / ft.sqrt(running_var + eps)
    centred = x - _channels(mean, x)
    total, moment = ft.sum(dy, _pixels(x)), ft.sum(dy * centred, _pixels(x))
    if training:
        count = math.prod(x.shape) // x.shape[1]
        dy = (
            dy
            - _channels(total / count, x)
            - centred * _channels(moment * ft.square(factor) / count, x)
        )
    dx = _affine(dy, factor if weight is None else factor * weight, None)
    return _only(wanted, dx, moment * factor, total)


def _statistics(x: Any, axes: Any, eps: float, keepdims: bool) -> tuple[Any, Any]:
    return ft.mean(x, axes, keepdims=keepdims), 1 / ft.sqrt(
        ft.var(x, axes, keepdims=keepdims) + eps
    )


@rule("native_layer_norm")
def _layer_norm(
    _node: Any, x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> Any:
    y = ft.layer_norm(x, weight, bias, axis=-len(shape), epsilon=eps)
    return y, *_statistics(x, tuple(range(-len(shape), 0)), eps, True)


def _through_norm(dy: Any, normal: Any, factor: Any, axes: tuple[int, ...]) -> Any:
    along = ft.mean(dy * normal, axes, keepdims=True)
    return (dy - ft.mean(dy, axes, keepdims=True) - normal * along) * factor


@rule("native_layer_norm_backward")
def _layer_norm_backward(_node: Any, dy: Any, x: Any, shape: Sequence[int], *rest: Any) -> Any:
    mean, factor, weight, _bias, wanted = rest
    normal, rows = (x - mean) * factor, tuple(range(x.ndim - len(shape)))
    dx = _through_norm(
        dy if weight is None else dy * weight, normal, factor, tuple(range(-len(shape), 0))
    )
    return _only(wanted, dx, ft.sum(dy * normal, rows), ft.sum(dy, rows))


def _grouped(x: Any, groups: int) -> Any:
    return ft.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))


@rule("native_group_norm")
def _group_norm(_node: Any, x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    *_, groups, eps = rest
    statistics = _statistics(_grouped(x, groups), tuple(range(2, x.ndim + 1)), eps, False)
    return ft.group_norm(x, groups, weight, bias, epsilon=eps), *statistics


@rule("native_group_norm_backward")
def _group_norm_backward(
    _node: Any, dy: Any, x: Any, mean: Any, factor: Any, weight: Any, *rest: Any
) -> Any:
    *_, groups, wanted = rest
    members = tuple(range(2, x.ndim + 1))
    mean, factor = ft.expand_dims(mean, members), ft.expand_dims(factor, members)
    normal = (_grouped(x, groups) - mean) * factor
    dx = _through_norm(_grouped(_affine(dy, weight, None), groups), normal, factor, members)
    dweight = ft.sum(dy * ft.reshape(normal, x.shape), _pixels(x))
    return _only(wanted, ft.reshape(dx, x.shape), dweight, ft.sum(dy, _pixels(x)))


def _attend(
    dropout_p: float = 0, is_causal: bool = False, attn_mask: Any = None, scale: float | None = None
) -> Any:
    if dropout_p != 0:
        raise Unsupported
    return partial(ft.attention, mask=attn_mask, scale=scale, causal=is_causal)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(_node: Any, q: Any, k: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
    # Only the gradient below would read the second result, and it computes the scores again.
    return _attend(*args, **kwargs)(q, k, v), ft.full(q.shape[:-1], math.nan)


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    _node: Any, dy: Any, q: Any, k: Any, v: Any, _y: Any, _sums: Any, *args: Any, **kwargs: Any
) -> Any:
    return _vjp(_attend(*args, **kwargs), [q, k, v], dy)
