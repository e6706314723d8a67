"""Edges at which operators go wrong, with the values that the specification gives."""

import numpy as np
import pytest
from onnx_models import assert_same, floats, model, node, single

import faltung as ft

F32, END = np.float32, 2**63 - 1
IMAGE = (1, 4, 2, 2)


def test_resize_keeps_the_scale_that_it_is_given(run):
    x = floats(range(1, 9), (1, 1, 2, 4))
    proto = single("Resize", x, None, F32([1, 1, 0.6, 0.6]), mode="linear")
    assert_same(run(proto, x), floats([8 / 3, 13 / 3], (1, 1, 1, 2)))
    # Neither a size that stays nor a scale just below 7/10 changes that.
    x = floats([0, 6, 12])
    proto = single("Resize", x, None, F32([1, 1, 1.2]), mode="linear")
    assert_same(run(proto, x), floats([0, 4.5, 9.5]))
    x = floats(range(10))
    assert run(single("Resize", x, None, F32([1, 1, 0.7])), x).shape == (1, 1, 7)


@pytest.mark.parametrize(
    ("coordinates", "size", "expected"),
    [
        ("half_pixel", 4, [0, 0.75, 2.25, 3]),
        ("asymmetric", 4, [0, 1.5, 3, 3]),
        ("align_corners", 4, [0, 1, 2, 3]),
        ("half_pixel", 1, [1.5]),
        ("pytorch_half_pixel", 1, [0]),
        ("align_corners", 1, [0]),
        ("half_pixel", 0, []),
    ],
)
def test_resize_modes(coordinates, size, expected, run):
    x, options = floats([0, 3]), {"coordinate_transformation_mode": coordinates, "mode": "linear"}
    assert_same(run(single("Resize", x, None, None, [1, 1, size], **options), x), F32([[expected]]))


def test_resize_meets_ties_exactly(run):
    # Every position is halfway, which float32 misses at this size.
    x, options = floats(range(20_002)), {"nearest_mode": "round_prefer_ceil"}
    assert_same(run(single("Resize", x, None, None, [1, 1, 10_001], **options), x), x[..., 1::2])


def test_resized_integers_saturate(run):
    x = np.uint8([0, 0, 255, 255])
    y = run(single("Resize", x, None, F32([2]), mode="cubic"), x)
    assert_same(y, np.uint8([0, 0, 0, 58, 197, 255, 255, 255]))


def test_quantizing_rounds_to_even_before_it_shifts(run):
    x = F32([0.5, 1.5, 2.5, -0.5, 1e30, -np.inf])
    assert_same(
        run(single("QuantizeLinear", x, F32(1), np.int8(1)), x), np.int8([1, 3, 3, 1, 127, -128])
    )


@pytest.mark.parametrize(
    ("op", "stored", "attributes"),
    [
        *((op, [], {}) for op in ["ThresholdedRelu", "Celu", "Elu", "LeakyRelu", "HardSigmoid"]),
        *((op, [], {}) for op in ["ReduceL2", "ReduceMin", "ReduceLogSumExp", "GlobalMaxPool"]),
        ("LpNormalization", [], {}),
        ("LpPool", [], {"kernel_shape": [37]}),
        ("Clip", [F32(-2), F32(2)], {}),
        ("TopK", [[1]], {}),
        ("ScatterElements", [[[range(37)]], floats([5] * 37)], {"axis": 2, "reduction": "max"}),
    ],
)
def test_nan_comes_out(op, stored, attributes, load, device):
    function = load(single(op, (1, 1, 37), *stored, **attributes)).compile(device=device)
    for x in np.where(np.eye(37), np.nan, -1):
        assert np.isnan(function(floats(x))[0]).any()


def test_log_softmax_keeps_a_small_loss(run):
    x, expected = F32([[0, -30, -30]]), [[-2 * np.exp(-30), -30, -30]]
    np.testing.assert_allclose(run(single("LogSoftmax", x), x), expected, rtol=1e-2)


@pytest.mark.parametrize(("minuend", "fires"), [("x", True), ("e", False)])
def test_so_does_one_that_is_spelled_out(minuend, fires, load):
    nodes = [node("Exp", "x", "e"), node("ReduceSum", "e axes", "s"), node("Log", "s", "l")]
    x = F32([[0, -30, -30]])
    f = load(model([*nodes, node("Sub", f"{minuend} l")], {"x": x}, {"axes": [1]})).compile()
    assert ("spelled_log_softmax" in f.rewrites(x)) == fires
    assert f(x)[0][0, 0] == pytest.approx(-2 * np.exp(-30) if fires else 1, rel=1e-5, abs=0)
    assert f.verify(x).ok


def test_what_is_not_chosen_leaves_no_trace(run):
    x = F32([[np.nan, 1], [np.inf, 2]])
    assert_same(run(single("Trilu", x, np.int64(1)), x), F32([[0, 1], [0, 0]]))
    assert_same(
        run(single("ScatterND", x, [[0, 0], [1, 0]], F32([3, 4])), x), F32([[3, 1], [4, 2]])
    )
    assert_same(run(single("NegativeLogLikelihoodLoss", x, [1, -9], ignore_index=-9), x), F32(-1))


@pytest.mark.parametrize(("op", "expected"), [("ReduceL2", 500), ("LpNormalization", [0.6, 0.8])])
def test_float16_is_computed_in_float32(op, expected, run):
    x = np.float16([300, 400])
    assert_same(run(single(op, x), x), np.float16(expected).reshape(-1))


@pytest.mark.parametrize("op", ["ReduceL2", "LpNormalization", "LpPool"])
def test_a_length_of_zero_has_a_finite_gradient(op, load, device):
    x = ft.input("x", (1, 1, 2))
    (y,) = load(single(op, x.shape, **({"kernel_shape": [2]} if op == "LpPool" else {})))(x)
    value, gradient = ft.function([x], [y, ft.grad(ft.sum(y), x)], device=device)(floats([0, 0]))
    assert not value.any() and np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("op", "shape", "stored", "attributes", "expected"),
    [
        ("ReduceL2", (2, 0), [[1]], {}, np.zeros((2, 1))),
        ("ReduceLogSumExp", (2, 0), [[1]], {}, np.full((2, 1), -np.inf)),
        ("Einsum", (2, 0), [np.zeros((0, 3), F32)], {"equation": "ij,jk"}, np.zeros((2, 3))),
        ("ScatterND", (2,), [np.zeros((0, 1), np.int64), F32([])], {}, np.ones(2)),
        ("GatherND", (2, 3), [np.zeros((0, 1), np.int64)], {}, np.ones((0, 3))),
        ("TopK", (0, 3), [[2]], {}, np.ones((0, 2))),
        ("Tile", (2, 3), [[0, 2]], {}, np.ones((0, 6))),
        ("LRN", (0, 3, 2), [], {"size": END}, np.ones((0, 3, 2))),
        ("Resize", (0, 1, 2), [None, F32([1, 1, 2])], {"mode": "linear"}, np.ones((0, 1, 4))),
        ("GRU", (0, 2, 1), [np.ones((1, 3, 1), F32)] * 2, {}, np.ones((0, 1, 2, 1))),
        ("Slice", (3,), [[END], [-END - 1], [0], [-END - 1]], {}, np.ones(1)),
        ("Slice", (3, 2), [[2], [1], [0], [END]], {}, np.ones((0, 2))),
    ],
)
def test_empty_tensors_and_extreme_sizes(op, shape, stored, attributes, expected, run):
    x = np.ones(shape, F32)
    assert_same(run(single(op, x, *stored, **attributes), x), F32(expected))


@pytest.mark.parametrize(
    ("op", "stored", "attributes", "cause"),
    [
        ("Resize", [], {}, "give either scales or sizes"),
        ("Resize", [None, F32([1, 1, 2, 2]), [1, 4, 4, 5]], {}, "give either scales or sizes"),
        ("Resize", [None, F32([2, 2])], {}, "scales has 2 entries, but must have 4"),
        ("Resize", [None, F32([1, 1, 0, 1])], {}, "the scale 0 is out of range"),
        ("Resize", [None, F32([1, 1, np.nan, 1])], {}, "the scale nan is out of range"),
        ("Resize", [None, None, [1, 4, -1, 2]], {}, r"sizes is \[1,4,-1,2\]"),
        ("Resize", [None, None, [1, 4, END, 2]], {}, "too large"),
        ("GridSample", [np.ones((1, 2, 2, 3), F32)], {}, "the grid has the shape"),
        ("GridSample", [np.ones((1, 2, 2, 2), F32)], {"mode": "area"}, "is not one of"),
        ("DepthToSpace", [], {"blocksize": 0}, "blocksize is 0"),
        ("DepthToSpace", [], {"blocksize": 2**32}, "overflows"),
        ("SpaceToDepth", [], {"blocksize": 3}, "no multiple of 3"),
        ("Split", [[1, 3]], {"axis": 1}, "2 parts for 1 outputs"),
        ("Split", [[3]], {"axis": 1}, r"cannot be cut into \[3\]"),
        ("Split", [], {"num_outputs": END}, "parts for 1 outputs"),
        ("Tile", [[2]], {}, "do not suit"),
        ("Tile", [[1, 1, 2**40, 2**40]], {}, "too large"),
        ("TopK", [[3]], {}, "k is 3"),
        ("OneHot", [-1, F32([0, 1])], {}, "the depth is -1"),
        ("OneHot", [F32(1e30), F32([0, 1])], {}, "too large"),
        ("LRN", [], {"size": 0}, "size is 0"),
        ("LpPool", [], {"kernel_shape": [1, 1], "p": 0}, "p is 0"),
        ("LpPool", [], {"kernel_shape": [1, 1], "strides": [0, 1]}, r"strides is \[0,1\]"),
        ("MaxUnpool", [np.full(IMAGE, 16)], {"kernel_shape": [1, 1]}, "16 is out of range"),
        ("MaxUnpool", [np.full(IMAGE, -1)], {"kernel_shape": [1, 1]}, "is out of range"),
        ("GroupNormalization", [F32([1])] * 2, {"num_groups": 0}, "num_groups is 0"),
        ("GroupNormalization", [F32([1] * 4)] * 2, {"num_groups": 3, "opset": 21}, "not divide"),
        ("GatherND", [[[0, 0, 2]]], {}, "index 2 is out of range"),
        ("GatherND", [[[0] * 5]], {}, "more axes"),
        ("GatherND", [[[0]]], {"batch_dims": -1}, "more than -1 axes"),
        ("GatherElements", [np.zeros((2, 1, 1, 1), np.int64)], {"axis": 1}, "do not fit"),
        ("ScatterND", [[[0, 0, 0, -3]], F32([1])], {}, "index -3 is out of range"),
        ("ScatterND", [[[0, 0]], F32([1])], {}, "updates has the shape"),
        ("ScatterND", [[[0] * 4], F32([1])], {"reduction": "max", "opset": 16}, "is not one of"),
        ("SoftmaxCrossEntropyLoss", [np.full((1, 2, 2), -1)], {}, "is out of range"),
        ("QuantizeLinear", [F32([1, 2])], {}, r"must have \[4\]"),
        ("QuantizeLinear", [F32(1)], {"block_size": -1, "opset": 21}, "block_size is -1"),
        ("Einsum", [], {"equation": "...a...b"}, "one ellipsis"),
        ("LSTM", [np.ones((1, 4, 2), F32)] * 2, {}, "must have three axes"),
        ("LSTM", [], {"activations": ["Relu"]}, "1 activations, but must be 3"),
        ("GRU", [], {"activations": ["Relu", "Abs"]}, 'no activation "Abs"'),
        ("NonMaxSuppression", [np.ones((1, 1, 4), F32)], {}, r"must be \(N, boxes, 4\)"),
    ],
)
def test_bad_nodes_are_refused(op, stored, attributes, cause, run):
    with pytest.raises(ft.Error, match=f'{cause}.*in node "y"'):
        run(single(op, IMAGE, *stored, **attributes), np.ones(IMAGE, F32))
