"""A small float network with every kind of connection, and ways to look at quantised ones."""

import numpy as np
from onnx_models import model, node

SHAPE = (1, 4, 12, 10)


def weights(rng, *shape, terms=None):
    terms = terms or np.prod(shape[1:])
    return (rng.standard_normal(shape) / np.sqrt(terms)).astype("float32")


def mobile_network(rng, opset=17, batch=1):
    stored = {
        "stem": weights(rng, 24, 4, 3, 3),
        "dw": weights(rng, 24, 1, 3, 3),
        "squeeze": weights(rng, 24, 24, 1, 1),
        "project": weights(rng, 24, 12, 1, 1),
        "dense": weights(rng, 16, 48, 3, 3),
        "fc": weights(rng, 10, 16),
        "mix": weights(rng, 10, 7),
        "scales": np.float32([1, 1, 2, 2]),
    }
    stored |= {f"b{size}": weights(rng, size, terms=9) for size in (24, 16, 10, 7)}
    pads = {"pads": [1] * 4}
    nodes = [
        node("Conv", "x stem b24", "c1", name="stem", **pads),
        node("Relu", "c1", "r1"),
        node("Conv", "r1 dw", "c2", name="dw", group=24, **pads),
        node("Sigmoid", "c2", "s2"),
        node("Mul", "c2 s2", "a2"),
        node("GlobalAveragePool", "a2", "mean"),
        node("Conv", "mean squeeze", "c3", name="squeeze"),
        node("Sigmoid", "c3", "gate"),
        node("Mul", "a2 gate", "gated"),
        node("Conv", "gated project", "c4", name="project", group=2),
        node("Add", "c4 r1", "sum"),
        node("MaxPool", "sum", "small", kernel_shape=[2, 2], strides=[2, 2]),
        node("Resize", "small _ scales", "large", mode="nearest"),
        node("LeakyRelu", "sum", "leaky"),
        node("Concat", "large leaky", "both", axis=1),
        node("Conv", "both dense b16", "c5", name="dense", **pads),
        node("AveragePool", "c5", "pooled", kernel_shape=[3, 2], strides=[3, 2]),
        node("GlobalAveragePool", "pooled", "features"),
        node("Flatten", "features", "flat"),
        node("Gemm", "flat fc b10", "hidden", name="fc", transB=1),
        node("MatMul", "hidden mix", "mixed", name="mix"),
        node("Add", "mixed b7", "y"),
    ]
    proto = model(nodes, {"x": (batch, *SHAPE[1:])}, stored, opset=opset)
    proto.graph.output[0].type.tensor_type.elem_type = 1
    return proto


def pictures(rng, count):
    """Noise around a level for each channel, so that means tell them apart."""
    levels = rng.standard_normal((count, *SHAPE[:2], 1, 1))
    return (levels + rng.standard_normal((count, *SHAPE))).astype("float32")


def relative_error(actual, expected):
    return np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected)


def layers_in_float(function, *arguments):
    products = [
        step for step in function.steps(*arguments) if step.op.startswith(("conv", "matmul"))
    ]
    assert products
    return {step.name: step.detail for step in products if "int32 sums" not in step.detail}
