"""Compiles a graph of ATen operations for each new set of arguments' shapes, and calls it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import torch
from torch.fx.node import map_arg

import faltung as ft

from ._aten import DTYPES, Unsupported
from ._layers import RULES
from ._strides import Order, hint, inverse, memory_order
from ._weights import Weight, weight_of

aten = torch.ops.aten
MOST_PLANS = 16
# PyTorch draws these, so that a seed gives what it gives without Faltung. They read no data.
DRAWS = {
    aten.bernoulli.p: torch.Tensor.bernoulli_,
    aten.rand.default: torch.Tensor.uniform_,
    aten.rand_like.default: torch.Tensor.uniform_,
    aten.randn.default: torch.Tensor.normal_,
    aten.randn_like.default: torch.Tensor.normal_,
}


def translate(node: Any, values: dict[Any, Any]) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    traced = node.meta.get("val")
    if node.target not in RULES:
        return node.target(*args, **kwargs)

    def typed(y: Any, like: Any) -> Any:
        if isinstance(like, torch.Tensor) and y is not None:
            return y.astype(DTYPES[like.dtype])
        return (
            [typed(*each) for each in zip(y, like, strict=True)]
            if isinstance(like, list | tuple)
            else y
        )

    return typed(RULES[node.target](node, *args, **kwargs), traced)


def _stand_in(traced: Any) -> Any:
    if isinstance(traced, list | tuple):
        return [_stand_in(each) for each in traced]
    if not isinstance(traced, torch.Tensor):
        if traced is not None and hint(traced) is None:  # it depends on the data
            raise Unsupported
        return hint(traced)
    if traced.device.type != "cpu" or traced.layout != torch.strided or traced.dtype not in DTYPES:
        raise Unsupported
    return ft.input("", _stand_in(traced.shape), DTYPES[traced.dtype])


def is_supported(node: Any) -> bool:
    """Whether the operation, with these arguments, translates to results of the traced shapes."""
    if node.target is operator.getitem:
        return is_supported(node.args[0])
    if any("val" not in each.meta for each in (node, *node.all_input_nodes)):
        return False
    if node.kwargs.get("generator") is not None:
        return False
    is_number = isinstance(node.meta["val"], torch.SymInt | torch.SymFloat | torch.SymBool | int)
    is_arithmetic = is_number and not isinstance(node.target, torch._ops.OperatorBase)
    if node.target not in RULES and node.target not in DRAWS and not is_arithmetic:
        return False

    def agree(ours: Any, traced: Any) -> bool:
        if isinstance(traced, list):
            return all(map(agree, ours, traced))
        return (
            ours is None
            or traced is None
            or getattr(ours, "shape", ()) == getattr(traced, "shape", ())
        )

    try:
        traced = _stand_in(node.meta["val"])
        operands = {each: _stand_in(each.meta["val"]) for each in node.all_input_nodes}
        return node.target not in RULES or agree(translate(node, operands), traced)
    except (Unsupported, ft.Error):
        return False


@dataclass
class Plan:
    function: ft.Function
    # The arguments that are the function's, each with its order in memory.
    operands: list[tuple[int, Order]] = field(default_factory=list)
    draws: list[Callable[[], Any]] = field(default_factory=list)
    # Each gives one result, from the arguments and the function's results.
    results: list[Callable[[Sequence[Any], list[Any]], Any]] = field(default_factory=list)


class Runner:
    """`visible` is the number of results that are not just kept for the backward graph."""

    def __init__(
        self, graph: Any, is_weight: list[bool], visible: int | None, options: dict[str, Any]
    ) -> None:
        self.graph, self.is_weight, self.visible, self.options = graph, is_weight, visible, options
        self.plan = lru_cache(MOST_PLANS)(self.build)

    @staticmethod
    def as_traced(x: Any, node: Any) -> Any:
        """x with its axes in the order that PyTorch's own operations expect."""
        if not isinstance(x, torch.Tensor):
            return x
        order = memory_order(node.meta["val"])
        is_same = memory_order(x) == order or x.stride() == tuple(
            map(hint, node.meta["val"].stride())
        )
        return x if is_same else x.permute(order).contiguous().permute(inverse(order))

    def __call__(self, *arguments: Any) -> Any:
        key = []
        for x, is_weight in zip(arguments, self.is_weight, strict=True):
            if not isinstance(x, torch.Tensor):
                key.append(x)
            elif is_weight and x.is_floating_point() and x.numel() > 0:
                key.append(weight_of(x))
            else:
                key.append((x.shape, memory_order(x.detach()), x.dtype))
        plan = self.plan(torch.get_num_threads(), *key)
        operands = [
            arguments[i].detach().resolve_neg().permute(order) for i, order in plan.operands
        ]
        computed = plan.function(*operands, *(draw() for draw in plan.draws))
        results = [result(arguments, computed) for result in plan.results]
        return (
            results
            if isinstance(self.graph.graph.output_node().args[0], list | tuple)
            else results[0]
        )

    def build(self, threads: int, *key: Any) -> Plan:
        inputs: list[ft.Expr] = []
        operands: list[tuple[int, Order]] = []
        draws: list[Callable[[], Any]] = []

        def declare(shape: Sequence[int], order: Order, dtype: Any) -> ft.Expr:
            inputs.append(ft.input(f"x{len(inputs)}", [shape[i] for i in order], DTYPES[dtype]))
            return ft.transpose(inputs[-1], inverse(order))

        values: dict[Any, Any] = {}
        positions = {
            node: i for i, node in enumerate(self.graph.graph.find_nodes(op="placeholder"))
        }
        # These come first among the function's inputs, though not always among the graph's nodes.
        for node, i in positions.items():
            values[node] = key[i].parameter if isinstance(key[i], Weight) else key[i]
            if isinstance(key[i], tuple) and node.users:
                values[node] = declare(*key[i])
                operands.append((i, key[i][1]))

        # Faltung keeps these channels-last.
        images: set[Any] = set()
        for node in self.graph.graph.nodes:
            traced = node.meta.get("val")
            if node.op == "get_attr":
                values[node] = ft.constant(getattr(self.graph, node.target).numpy())
            elif node.target in DRAWS:
                first, *rest = map_arg(node.args, values.__getitem__)
                like = node.args[0].meta["val"] if node.target is aten.bernoulli.p else traced
                order, shape = memory_order(like), getattr(first, "shape", first)
                draws.append(partial(_draw, DRAWS[node.target], rest, shape, order, traced.dtype))
                values[node] = declare(shape, order, traced.dtype)
            elif node.op == "call_function":
                values[node] = translate(node, values)
                moves = node.target in (aten.permute.default, aten.view.default)
                if node.target is aten.convolution.default or (
                    not moves and images & set(node.all_input_nodes)
                ):
                    images.add(node)

        outputs: list[ft.Expr] = []
        results: list[Callable[[Sequence[Any], list[Any]], Any]] = []
        returned = self.graph.graph.output_node().args[0]
        for i, node in enumerate(returned if isinstance(returned, list | tuple) else [returned]):
            y = values.get(node, node)
            if node in positions:
                results.append(partial(_argument, positions[node]))
            elif not isinstance(y, ft.Expr):
                results.append(partial(_number, y))
            else:
                order = memory_order(node.meta["val"])
                if self.visible is not None and i >= self.visible and node in images and y.ndim > 2:
                    order = (0, *range(2, y.ndim), 1)
                results.append(partial(_result, len(outputs), inverse(order)))
                outputs.append(ft.transpose(y, order))
        options: dict[str, Any] = {"threads": threads} | self.options
        return Plan(ft.function(inputs, outputs, **options), operands, draws, results)


def _draw(
    fill: Callable[..., Any], options: list[Any], shape: Sequence[int], order: Order, dtype: Any
) -> Any:
    return fill(torch.empty_permuted(shape, order, dtype=dtype), *options).permute(order)


def _argument(i: int, arguments: Sequence[Any], _computed: list[Any]) -> Any:
    return arguments[i]


def _number(value: Any, _arguments: Sequence[Any], _computed: list[Any]) -> Any:
    return value


def _result(i: int, order: Order, _arguments: Sequence[Any], computed: list[Any]) -> Any:
    # Autograd must not take it for a view, which it would not let anyone change in place.
    return torch.from_numpy(computed[i].transpose(order))
