"""The backend of `torch.compile(model, backend="faltung")`, for inference and training.

AOTAutograd traces the forward and the backward pass as graphs of ATen operations. `_aten` and
`_layers` write each operation with Faltung's functions, and `_runner` compiles and calls a graph.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from functorch.compile import default_partition, make_boxed_func
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from ._layers import RULES
from ._runner import Runner, is_supported

aten = torch.ops.aten


def _dropout(x: Any, p: float, train: bool | None) -> tuple[Any, Any]:
    """As PyTorch does it on a CPU, so that the same seed drops the same elements."""
    kept = (
        aten.bernoulli.p(torch.empty_like(x), 1 - p) if train is not False else torch.ones_like(x)
    )
    return x * kept * (1 / (1 - p) if train is not False and p < 1 else 1), kept != 0


def _decompositions() -> dict[Any, Any]:
    table = {op: rule for op, rule in dict(core_aten_decompositions()).items() if op not in RULES}
    return table | {aten.native_dropout.default: _dropout}


def _partition(joint: Any, inputs: Any, **options: Any) -> Any:
    # A max pool's gradient finds the maxima again, which costs less than keeping their indices.
    for node in joint.graph.nodes:
        is_pool_gradient = str(node.target).startswith("aten.max_pool") and "backward" in str(
            node.target
        )
        if is_pool_gradient and is_supported(node):
            node.update_arg(len(node.args) - 1, node.args[1])
    joint.graph.eliminate_dead_code()
    return default_partition(joint, inputs, **options)


def _compile(kind: str, options: dict[str, Any], named: set[str], graph: Any, _inputs: Any) -> Any:
    nodes = list(graph.graph.nodes)
    placeholders = [node for node in nodes if node.op == "placeholder"]
    facts = torch._guards.TracingContext.get().fw_metadata if kind != "backward" else None
    weights = (
        {placeholders[i] for i in facts.static_input_indices}
        if facts and kind == "inference"
        else set()
    )
    left = {node for node in nodes if node.op == "call_function" and not is_supported(node)}
    if not left:
        visible = facts.num_forward_returns if facts and kind == "forward" else None
        return make_boxed_func(
            Runner(graph, [x in weights for x in placeholders], visible, options)
        )

    if names := {str(node.target) for node in left if "getitem" not in str(node.target)} - named:
        named |= names
        warnings.warn(
            f"faltung leaves these operations to PyTorch: {', '.join(sorted(names))}", stacklevel=1
        )
    support = create_op_support(
        lambda _modules, node: node.op == "call_function" and node not in left
    )
    graph = CapabilityBasedPartitioner(
        graph, support, allows_single_node_partition=True
    ).partition_and_fuse()
    for node in graph.graph.find_nodes(op="call_module"):
        part = Runner(
            graph.get_submodule(node.target), [x in weights for x in node.args], None, options
        )
        graph.delete_submodule(node.target)
        node.op, node.target = "call_function", partial(Runner.__call__, part)
        node.target.__name__ = node.name
    graph.recompile()

    def run(*arguments: Any) -> Any:
        return graph(*map(Runner.as_traced, arguments, placeholders))

    return make_boxed_func(run)


def backend(
    graph: Any, example_inputs: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """`options`, from `torch.compile`, may give Faltung's `math` and `threads`."""
    unknown = (options or {}).keys() - {"math", "threads"}
    if unknown:
        raise ValueError(f"faltung takes the options math and threads, not {', '.join(unknown)}")
    named: set[str] = set()
    compiler = {
        kind: partial(_compile, kind, options or {}, named)
        for kind in ("inference", "forward", "backward")
    }
    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=compiler["inference"],
        fw_compiler=compiler["forward"],
        bw_compiler=compiler["backward"],
        decompositions=_decompositions(),
        partition_fn=_partition,
    )(graph, example_inputs)
    return compiled
