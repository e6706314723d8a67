"""The backend of `torch.compile(model, backend="faltung")`, for inference and training.

AOTAutograd traces the forward and the backward pass as graphs of ATen operations. `_aten` and
`_layers` write each operation with Faltung's functions, and `_runner` compiles and calls a graph.
"""

import warnings
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import getitem
from typing import Any

import torch
from functorch.compile import default_partition, make_boxed_func
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support
from torch.utils.checkpoint import CheckpointPolicy

from ._layers import RULES
from ._runner import Runner, is_supported

aten = torch.ops.aten
MAX_POOL_GRADIENTS = {
    aten.max_pool2d_with_indices_backward.default,
    aten.max_pool3d_with_indices_backward.default,
}


def _dropout(x: Any, p: float, train: bool | None) -> tuple[Any, Any]:
    """As PyTorch does it on a CPU, so that the same seed drops the same elements."""
    kept = (
        aten.bernoulli.p(torch.empty_like(x), 1 - p) if train is not False else torch.ones_like(x)
    )
    return x * kept * (1 / (1 - p) if train is not False and p < 1 else 1), kept != 0


def _decompositions() -> dict[Any, Any]:
    table = {op: rule for op, rule in dict(core_aten_decompositions()).items() if op not in RULES}
    return table | {aten.native_dropout.default: _dropout}


@dataclass
class _Compiler:
    """Compiles the graphs that AOTAutograd makes of one traced program."""

    options: dict[str, Any]
    named: set[str] = field(default_factory=set)

    def left_to_pytorch(self, graph: Any) -> set[Any]:
        """The nodes that have no translation. It warns of operations not yet named."""
        left = {
            node
            for node in graph.graph.nodes
            if node.op == "call_function" and not is_supported(node)
        }
        names = {str(node.target) for node in left if node.target is not getitem} - self.named
        if names:
            self.named |= names
            listed = ", ".join(sorted(names))
            warnings.warn(f"faltung leaves these operations to PyTorch: {listed}", stacklevel=1)
        return left

    def partition(self, joint: Any, inputs: Any, **options: Any) -> Any:
        # A max pool's gradient finds the maxima again, which costs less than keeping their indices.
        for node in joint.graph.nodes:
            if node.target in MAX_POOL_GRADIENTS and is_supported(node):
                node.update_arg(len(node.args) - 1, node.args[1])
            # By the backward pass, the running statistics that it read have been overwritten.
            if node.target is aten._native_batch_norm_legit_functional.default:
                for each in node, *node.users:
                    if "recompute" in each.meta:
                        each.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        joint.graph.eliminate_dead_code()
        # One warning then serves both passes.
        self.left_to_pytorch(joint)
        return default_partition(joint, inputs, **options)

    def inference(self, graph: Any, _inputs: Any) -> Any:
        placeholders = graph.graph.find_nodes(op="placeholder")
        static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        return self.compile(graph, weights={placeholders[i] for i in static})

    def forward(self, graph: Any, _inputs: Any) -> Any:
        visible = torch._guards.TracingContext.get().fw_metadata.num_forward_returns
        return self.compile(graph, visible=visible)

    def backward(self, graph: Any, _inputs: Any) -> Any:
        return self.compile(graph)

    def compile(self, graph: Any, weights: Container[Any] = (), visible: int | None = None) -> Any:
        placeholders = graph.graph.find_nodes(op="placeholder")
        left = self.left_to_pytorch(graph)
        if not left:
            return make_boxed_func(
                Runner(graph, [x in weights for x in placeholders], visible, self.options)
            )

        support = create_op_support(lambda _, node: node.op == "call_function" and node not in left)
        partitioner = CapabilityBasedPartitioner(graph, support, allows_single_node_partition=True)
        graph = partitioner.partition_and_fuse()
        for node in graph.graph.find_nodes(op="call_module"):
            is_weight = [x in weights for x in node.args]
            part = Runner(graph.get_submodule(node.target), is_weight, None, self.options)
            graph.delete_submodule(node.target)
            node.op, node.target = "call_function", partial(Runner.__call__, part)
            node.target.__name__ = node.name
        graph.recompile()

        def run(*arguments: Any) -> Any:
            return graph(*map(Runner.as_traced, arguments, placeholders))

        return make_boxed_func(run)


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options`, from `torch.compile`, may give Faltung's `math` and `threads`.

    `mode` only tunes Inductor, and changes no result.
    """
    unknown = (options or {}).keys() - {"math", "threads"}
    if unknown:
        raise ValueError(f"faltung takes the options math and threads, not {', '.join(unknown)}")
    compiler = _Compiler(options or {})
    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=compiler.inference,
        fw_compiler=compiler.forward,
        bw_compiler=compiler.backward,
        decompositions=_decompositions(),
        partition_fn=compiler.partition,
    )(graph, example_inputs)
    return compiled
