"""Cases that other runtimes have got wrong, with the values that the specification gives."""

import numpy as np
import pytest
from onnx_models import assert_same, floats, model, node, single

import faltung as ft


@pytest.mark.parametrize(
    ("op", "x", "w", "attributes", "expected"),
    [
        ("Conv", range(1, 6), 3, {"dilations": [2], "auto_pad": "SAME_UPPER"}, [4, 6, 9, 6, 8]),
        ("Conv", range(10), 1, {"strides": [5], "auto_pad": "SAME_UPPER"}, [0, 5]),
        ("Conv", range(10), 1, {"strides": [5], "auto_pad": "SAME_LOWER"}, [0, 5]),
        ("ConvTranspose", [1, 2, 3], 3, {"auto_pad": "SAME_UPPER"}, [1, 1, 3, 2, 5, 3]),
        ("ConvTranspose", [1, 2, 3], 3, {"auto_pad": "SAME_LOWER"}, [1, 3, 2, 5, 3, 3]),
        ("ConvTranspose", [1, 2, 3], 1, {"auto_pad": "SAME_UPPER"}, [1, 0, 2, 0, 3, 0]),
        ("ConvTranspose", [1, 2, 3], 3, {"output_shape": [6]}, [1, 3, 2, 5, 3, 3]),
        ("ConvTranspose", [1, 2, 3], 3, {"output_shape": [8]}, [1, 1, 3, 2, 5, 3, 3, 0]),
    ],
)
def test_implied_padding(op, x, w, attributes, expected, run):
    x = floats(x)
    proto = single(op, x, floats([1] * w), **{"strides": [1 if op == "Conv" else 2]} | attributes)
    assert_same(run(proto, x), floats(expected))


def test_transposed_bias_goes_by_output_channel(run):
    x, w = floats([1, 2], (1, 2, 1)), floats([1, 2, 3, 4], (2, 2, 1))
    proto = single("ConvTranspose", x, w, np.float32([10, 20, 30, 40]), group=2)
    assert_same(run(proto, x), floats([11, 22, 36, 48], (1, 4, 1)))


def test_ceil_mode(run):
    x = floats([1, 2, 3, 4, 5])
    proto = single(
        "AveragePool", x, kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1
    )
    assert_same(run(proto, x), floats([1.5, 3.5, 5]))
    x = floats([1, 2, 3, 4])
    proto = single("MaxPool", x, kernel_shape=[1], strides=[2], ceil_mode=1)
    assert_same(run(proto, x), floats([1, 3]))


def test_nan_comes_out_from_every_position(load, device):
    nodes = [
        node("Relu", "x", "relu"),
        node("ReduceMax", "x axes", "top"),
        node("MaxPool", "x", "pool", kernel_shape=[37]),
        node("Conv", "x w", "c"),
        node("Relu", "c", "fused"),
    ]
    x = np.where(np.eye(37), np.nan, -1).astype(np.float32)[:, None]
    proto = model(nodes, {"x": x}, {"axes": [2], "w": floats([1])}, "relu top pool fused")
    relu, top, pool, fused = load(proto).compile(device=device)(x)
    assert np.isnan(top).all() and np.isnan(pool).all()
    assert_same(relu, np.maximum(x, 0))
    assert_same(fused, np.maximum(x, 0))


def test_zero_pad_is_not_a_pools_padding(run):
    x = floats([-1, -2, -3, -4])
    nodes = [node("Pad", "x pads", "p"), node("MaxPool", "p", kernel_shape=[2], strides=[2])]
    assert_same(run(model(nodes, {"x": x}, {"pads": [0, 0, 1, 0, 0, 1]}), x), floats([0, -2, 0]))


def test_batch_norm_folds_in_the_right_place(run):
    x = floats([1])
    stored = {"w": x, "zero": np.float32([0]), "one": np.float32([1])}
    norm = node("BatchNormalization", "a scale zero zero one", epsilon=0.0)
    nodes = [node("Conv", "x w", "c"), node("Relu", "c", "a"), norm]
    assert_same(run(model(nodes, {"x": x}, stored | {"scale": np.float32([-1])}), x), -x)
    nodes = [node("Conv", "x w one", "a"), norm]
    assert_same(run(model(nodes, {"x": x}, stored | {"scale": np.float32([2])}), x), 4 * x)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype", "a", "b", "expected"),
    [
        (
            "Div",
            np.int64,
            [8, -8, 7, -7, 2**53 + 1],
            [-3, 3, -2, 2, 1],
            [-2, -2, -3, -3, 2**53 + 1],
        ),
        ("Div", np.int64, [8, -8, 7, -7, 5], [-3, 3, -2, 2, 0], [-2, -2, -3, -3, 0]),
        ("Div", np.int64, [5, -(2**63)], [0, -1], [0, -(2**63)]),
        ("Div", np.int32, [5, -(2**31)], [0, -1], [0, -(2**31)]),
        ("Mod", np.int64, [5, -(2**63)], [0, -1], [0, 0]),
        ("Mul", np.int64, [2**62], [2], [-(2**63)]),
    ],
)
def test_integer_arithmetic_is_exact_and_never_traps(op, dtype, a, b, expected, stored, run):
    a, b = dtype(a), dtype(b)
    if stored:
        result = run(model([node(op, "a b")], {}, {"a": a, "b": b}))
    else:
        result = run(single(op, a, b), a)
    assert_same(result, dtype(expected))


def test_empty_tensors(run):
    x = np.zeros((2, 0), np.float32)
    assert_same(run(single("MatMul", x, x.T), x), np.zeros((2, 2), np.float32))
    assert_same(run(single("ReduceSum", x, [1]), x), np.zeros((2, 1), np.float32))
    assert_same(run(single("ReduceMax", x), x), floats([-np.inf], (1, 1)))
    x = x.astype(np.int32)
    assert_same(run(single("ReduceMin", x), x), np.int32([[2**31 - 1]]))


def test_a_crop_reaches_into_the_border(run):
    x = np.int32([1, 2, 3])
    assert_same(run(single("Pad", x, [-4, 2], np.int32(7)), x), np.int32([7]))


def test_strict_math_keeps_inf_in_its_patch(run):
    x = np.ones((1, 128, 12, 12), np.float32)
    x[0, 5, 6, 7] = np.inf
    expected = np.full((1, 128, 10, 10), 9 * 128, np.float32)
    expected[..., 4:7, 5:8] = np.inf
    proto = single("Conv", x, np.ones((128, 128, 3, 3), np.float32))
    assert_same(run(proto, x, math="strict"), expected)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"strides": [0]}, r"strides is \[0\]"),
        ({"dilations": [0]}, r"dilations is \[0\]"),
        ({"group": 0}, "group is 0"),
        ({"pads": [2**55, 2**55]}, "too large"),
    ],
)
def test_impossible_convolutions_are_refused(attributes, cause, load):
    with pytest.raises(ft.ModelError, match=f'{cause}.*in node "stem"$'):
        load(single("Conv", (1, 1, 4), floats([1]), name="stem", **attributes))


def test_offsets_beyond_32_bits(load, rng, request):
    if not request.config.getoption("--full"):
        pytest.skip("an input of 7.6 GB needs --full")
    x = np.zeros((1, 28, 514, 514, 256), np.float32)
    w = rng.standard_normal((1, 28, 1, 1, 1), np.float32)
    ends = [(..., i, i, i) for i in (0, -1)]
    for end in ends:
        x[end] = rng.standard_normal(28)
    (y,) = load(single("Conv", x.shape, w)).compile()(x)
    assert np.count_nonzero(y) == 2
    for end in ends:
        assert_same(y[end], x[end] @ w.reshape(28, 1))
