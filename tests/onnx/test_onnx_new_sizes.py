"""A compiled model reuses its graph at new sizes. That must never show in a result or a plan.

The sizes include 1, equal ones on different axes, and ones that equal a constant of the model.
"""

import itertools

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import assert_same, model, node, run_onnxruntime

import faltung as ft

IMAGE = ("n", 4, "h", "w")
SIZES = [(2, 9, 12), (1, 1, 1), (4, 4, 4), (3, 8, 8), (1, 7, 2), (2, 2, 7), (5, 16, 3), (2, 13, 10)]


def convolutions(random):
    nodes = [
        node("Conv", "x w b", "a", auto_pad="SAME_UPPER", strides=[2, 2]),
        node("HardSwish", "a", "c"),
        node("GlobalAveragePool", "c", "mean"),
        node("Sigmoid", "mean", "gate"),
        node("Mul", "c gate", "d"),
        node("MaxPool", "d", "e", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
        node("Resize", "e _ scales", "f", mode="linear"),
        node("Concat", "f f", axis=2),
    ]
    return nodes, {"w": random(8, 4, 3, 3), "b": random(8), "scales": np.float32([1, 1, 2, 1.5])}


def attention(random):
    nodes = [
        node("Reshape", "x tokens", "keys"),
        node("Transpose", "keys", "t", perm=[0, 2, 1]),
        node("LayerNormalization", "t gain", "queries"),
        node("MatMul", "queries keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights t", "a"),
        node("Transpose", "a", "b", perm=[0, 2, 1]),
        node("Shape", "x", "shape"),
        node("Reshape", "b shape"),
    ]
    return nodes, {"tokens": np.int64([0, 4, -1]), "gain": random(4)}


def sizes_as_values(random):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape three", "width"),
        node("Gather", "shape two", "height"),
        node("Range", "zero width one", "columns"),
        node("Mod", "columns height", "wrapped"),
        node("Cast", "wrapped", "ramp", to=TensorProto.FLOAT),
        node("Cast", "height", "scale", to=TensorProto.FLOAT),
        node("Add", "x ramp", "a"),
        node("Div", "a scale", "b"),
        node("ReduceMean", "b axes"),
    ]
    numbers = dict(zip(["zero", "one", "two", "three"], np.arange(4), strict=True))
    return nodes, numbers | {"axes": np.int64([2])}


def clamped_slices(random):
    nodes = [
        node("Slice", "x starts ends axes steps", "a"),
        node("Pad", "a pads", "b"),
        node("AveragePool", "b", kernel_shape=[2, 2]),
    ]
    stored = {"starts": [-8, 0], "ends": [100, 7], "axes": [2, 3], "steps": [1, 2]}
    return nodes, stored | {"pads": [0, 0, 1, 0, 0, 0, 0, 2]}


def branch_on_a_size(random):
    def branch(op):
        return model([node(op, "x", op)], {}, outputs=op).graph

    nodes = [
        node("Shape", "x", "height", start=2, end=3),
        node("Shape", "x", "width", start=3),
        node("Less", "height width", "wide"),
        node("If", "wide", then_branch=branch("Relu"), else_branch=branch("Neg")),
    ]
    return nodes, {}


def recurrence(random):
    nodes = [
        node("Reshape", "x tokens", "a"),
        node("Transpose", "a", "b", perm=[2, 0, 1]),
        node("GRU", "b w r", hidden_size=3, direction="bidirectional"),
    ]
    return nodes, {"tokens": np.int64([0, 4, -1]), "w": random(2, 9, 4), "r": random(2, 9, 3)}


def plan(function, x):
    return [(step.op, step.algorithm, step.detail, step.shape) for step in function.steps(x)]


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize(
    "make", [convolutions, attention, sizes_as_values, clamped_slices, branch_on_a_size, recurrence]
)
def test_every_size_runs_as_if_it_were_the_first(make, first, load, random):
    nodes, stored = make(random)
    proto = model(nodes, {"x": IMAGE}, stored)
    proto.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    loaded = load(proto)
    function = loaded.compile()
    for n, h, w in SIZES[first:] + SIZES[:first]:
        x, fresh = random(n, 4, h, w), loaded.compile()
        assert_same(function(x)[0], run_onnxruntime(proto, x=x)[0])
        np.testing.assert_array_equal(function(x)[0], fresh(x)[0])
        assert plan(function, x) == plan(fresh, x)


def test_two_inputs_broadcast_or_not_at_each_call(load, random):
    proto = model([node("Sub", "x z")], {"x": ("a", "b"), "z": ("c", "d")})
    function = load(proto).compile()
    for shapes in itertools.product([(3, 5), (1, 5), (3, 1), (5, 5), (1, 1)], repeat=2):
        x, z = (random(*shape) for shape in shapes)
        if {len(x), len(z)} == {3, 5}:
            with pytest.raises(ft.ShapeError):
                function(x, z)
        else:
            assert_same(function(x, z)[0], x - z)


def test_a_size_that_does_not_fit_is_refused_after_ones_that_do(load, random):
    nodes = [node("Conv", "x w", "a"), node("Reshape", "a pairs")]
    proto = model(nodes, {"x": (1, 1, "w")}, {"w": random(1, 1, 5), "pairs": np.int64([-1, 2])})
    function = load(proto).compile()
    assert [function(random(1, 1, width))[0].shape for width in (10, 14)] == [(3, 2), (5, 2)]
    for width, culprit in (11, "Reshape"), (2, "Conv"):
        with pytest.raises(ft.Error, match=culprit):
            function(random(1, 1, width))
    assert function(random(1, 1, 12))[0].shape == (4, 2)


def test_a_new_size_sees_the_weights_as_they_are_now(load, random):
    loaded = load(model([node("Conv", "x w")], {"x": (1, 2, "w")}, {"w": random(3, 2, 1)}))
    function = loaded.compile()
    function(random(1, 2, 5))
    w, x = random(3, 2, 1), random(1, 2, 6)
    loaded.parameters["w"].value = w
    assert_same(function(x)[0], w[..., 0] @ x)
