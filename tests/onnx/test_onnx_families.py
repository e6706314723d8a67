"""Operators with many variants, over the old opsets too, against ONNX Runtime.

A tuple stands for random float32 of that shape. Every case runs with known sizes, and again with
an unknown first axis, and must have the gradient that finite differences give.
"""

import itertools

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import assert_same, model, node, run_onnxruntime

import faltung as ft

IMAGE = (2, 4, 7, 6)
SEQUENCE = (5, 3, 4)
F32, NONE = np.float32, np.float32([])
LABELS = np.int64([[0, 3, 1], [2, 2, 1]])
TUPLES = np.int64([[[1, -1], [0, 2]], [[1, 0], [0, -4]]])
REPEATS = np.int64([[1, -1, 1], [0, 2, 3]])
COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def case(op, *inputs, outputs="y", opset=20, **attributes):
    name = " ".join([f"{op}-{opset}", *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param((op, inputs, outputs, opset, attributes), id=name)


def resize(*inputs, at="half_pixel", **attributes):
    return case("Resize", IMAGE, *inputs, coordinate_transformation_mode=at, **attributes)


def recurrent(op, directions, *further, **attributes):
    width, outputs = {"LSTM": (12, "y h c"), "GRU": (9, "y h"), "RNN": (3, "y h")}[op]
    weights = (directions, width, 4), (directions, width, 3), (directions, 2 * width)
    if directions == 2:
        attributes["direction"] = "bidirectional"
    return case(op, SEQUENCE, *weights, *further, outputs=outputs, hidden_size=3, **attributes)


CASES = [
    *(
        resize(None, None, [size, 11], axes=[2, -1], at=at, mode=mode)
        for at, mode, size in itertools.product(COORDINATES, ["linear", "cubic"], [1, 4])
    ),
    *(
        resize(NONE, F32([1, 1, 2, 0.5]), at=at, nearest_mode=rounding, opset=11)
        for at, rounding in itertools.product(["asymmetric", "tf_half_pixel_for_nn"], ROUNDINGS)
    ),
    resize(None, F32([1, 1, 0.7, 1.3]), mode="linear", at="half_pixel_symmetric"),
    resize(None, F32([1, 1, 1.6, 0.6]), mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    resize(None, F32([1, 1, 0.45, 0.4]), mode="linear", antialias=1, exclude_outside=1),
    resize(None, None, [4, 4], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    resize(
        *(F32([-0.2, 0.3, 0.7, 1]), None, [5, 8]),
        **{"axes": [2, 3], "mode": "linear", "at": "tf_crop_and_resize"},
        extrapolation_value=7.0,
    ),
    case("Resize", IMAGE, F32([1, 1, 0.6, 1.7]), opset=10),
    case("Resize", IMAGE, F32([1, 1, 0.6, 1.7]), mode="linear", opset=10),
    case("Upsample", IMAGE, F32([1, 1, 2, 1.5]), mode="linear", opset=9),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.5, 3.0], opset=7),
    *(
        case("GridSample", IMAGE, (2, 3, 5, 2), mode="bicubic", opset=16, **options)
        for options in ({}, {"padding_mode": "reflection"}, {"align_corners": 1})
    ),
    recurrent("LSTM", 1, opset=7),
    recurrent("LSTM", 1, direction="reverse", input_forget=1),
    recurrent("LSTM", 2, np.int32([5, 2, 4]), (2, 3, 3), (2, 3, 3), (2, 9)),
    recurrent(
        *("LSTM", 1),
        activations=["HardSigmoid", "Elu", "ScaledTanh"],
        activation_alpha=[0.3, 0.5, 1.5],
        activation_beta=[0.4, 0.7],
    ),
    recurrent("RNN", 1, activations=["Relu"], opset=7),
    recurrent("RNN", 2, np.int32([4, 5, 1]), (2, 3, 3)),
    recurrent("GRU", 1, clip=0.75, opset=7),
    recurrent("GRU", 2, np.int32([1, 5, 3]), (2, 3, 3), linear_before_reset=1),
    case("InstanceNormalization", IMAGE, (4,), (4,), epsilon=0.25, opset=7),
    case("GroupNormalization", IMAGE, (2,), (2,), num_groups=2, opset=18),
    case("GroupNormalization", IMAGE, (4,), (4,), num_groups=2, opset=21),
    case("RMSNormalization", IMAGE, (7, 6), axis=2, opset=23),
    case("BatchNormalization", (3, 2, 2), *[F32([[1, 2], [3, 4]])] * 4, spatial=0, opset=7),
    case("LpNormalization", IMAGE, p=1, axis=1),
    case("LRN", IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0),
    case("LpPool", IMAGE, kernel_shape=[3, 2], p=3, pads=[1, 0, 1, 1], opset=11),
    case("LpPool", IMAGE, kernel_shape=[2, 2], strides=[2, 3], dilations=[1, 2], ceil_mode=1),
    *(
        case("MaxPool", IMAGE, outputs="y i", kernel_shape=[3, 2], pads=[1] * 4, storage_order=o)
        for o in (0, 1)
    ),
    case("MaxUnpool", (2, 1, 3), [[[1, 2, 5]], [[6, 9, 10]]], kernel_shape=[2], strides=[2]),
    case("ReduceL2", IMAGE, axes=[1, -1], keepdims=0, opset=11),
    case("ReduceLogSumExp", IMAGE, [2]),
    case("Einsum", IMAGE, (6, 3), equation="...hw,wk->...kh"),
    case("Split", IMAGE, outputs="a b c", axis=-1, opset=7),
    case("Split", IMAGE, outputs="a b c", axis=2, split=[3, 0, 4], opset=11),
    case("Split", IMAGE, [1, 3], outputs="a b", axis=1, opset=13),
    case("Split", IMAGE, outputs="a b c", axis=2, num_outputs=3),
    case("Tile", IMAGE, [2, 1, 1, 3]),
    case("SpaceToDepth", (2, 3, 4, 6), blocksize=2),
    case("DepthToSpace", (2, 8, 3, 5), blocksize=2, opset=7),
    case("DepthToSpace", (2, 8, 3, 5), blocksize=2, mode="CRD"),
    case("Trilu", IMAGE, np.int64(-2), upper=0),
    case("GatherND", IMAGE, TUPLES, opset=11),
    case("GatherND", IMAGE, TUPLES, batch_dims=1),
    case("GatherElements", (3, 4), [[0, -1, 2]], axis=1),
    case("ScatterElements", (3, 4), [[1, -1], [0, 2]], (2, 2), axis=1, opset=11),
    *(
        case("ScatterElements", (3, 4), REPEATS, (2, 3), axis=-1, reduction=reduction)
        for reduction in ("add", "mul", "min", "max")
    ),
    case("ScatterND", IMAGE, TUPLES, (2, 2, 7, 6), opset=11),
    case("ScatterND", (4, 3), REPEATS[..., None], (2, 3, 3), reduction="mul"),
    case("OneHot", np.int64([[0, -1], [7, 2]]), F32(3), F32([-2, 5]), axis=1),
    case("TopK", IMAGE, outputs="y i", k=3, opset=9),
    case("TopK", IMAGE, [2], outputs="y i", axis=1, largest=0),
    case("NegativeLogLikelihoodLoss", (2, 4, 3), LABELS, (4,), ignore_index=1),
    case("SoftmaxCrossEntropyLoss", (2, 4, 3), LABELS, outputs="y p", reduction="none"),
    case("QuantizeLinear", IMAGE, F32(1 / 64), np.uint8(100), opset=10),
    case("QuantizeLinear", IMAGE, F32([1, 2, 3, 4]) / 128, np.int8([0, -9, 9, 99]), opset=13),
    case("DequantizeLinear", np.int8([[-128, 127]]), (2,), np.int8([127, -128]), opset=13),
    case("DequantizeLinear", np.uint8([range(5)] * 2), (2, 3), block_size=2, opset=21),
]


def build(description, rng):
    """A model of one node, whose first input is the model's and whose others are stored."""
    op, inputs, outputs, opset, attributes = description
    x, *rest = (rng.standard_normal(v, np.float32) if type(v) is tuple else v for v in inputs)
    names = ["_" if value is None else f"s{i}" for i, value in enumerate(rest)]
    stored = {name: value for name, value in zip(names, rest, strict=True) if name != "_"}
    nodes = [node(op, " ".join(["x", *names]), outputs, **attributes)]
    return model(nodes, {"x": x}, stored, outputs, opset), x


@pytest.mark.parametrize("description", CASES)
def test_results(description, load, device, rng):
    proto, x = build(description, rng)
    expected = run_onnxruntime(proto, x=x)
    known = load(proto).compile(device=device)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    unknown = ft.input("x", [None, *x.shape[1:]], x.dtype)
    for f in known, ft.function([unknown], load(proto)(unknown), device=device):
        for actual, value in zip(f(x), expected, strict=True):
            assert_same(actual, value)


@pytest.mark.parametrize("description", CASES)
def test_steps_and_gradients_verify(description, load, rng):
    proto, x = build(description, rng)
    differentiable = x.dtype.kind == "f" and description[0] != "QuantizeLinear"
    report = load(proto).compile().verify(x, grad=differentiable)
    assert report.ok, report


def test_upsample_at_opset_6(load, device, rng):
    proto, x = build(("Upsample", [IMAGE], "y", 6, {"height_scale": 2.0, "width_scale": 3.0}), rng)
    assert_same(load(proto).compile(device=device)(x)[0], x.repeat(2, 2).repeat(3, 3))


def test_sizes_that_name_the_batch_leave_it_free(load, rng):
    proto, x = build(resize(None, None, [2, 4, 9, 5], mode="linear").values[0], rng)
    (result,) = load(proto).with_free_batch().compile()(x[:1])
    assert_same(result, run_onnxruntime(proto, x=x)[0][:1])
    assert not load(build(resize(None, None, [3, 4, 9, 5]).values[0], rng)[0]).takes_any_batch


def test_a_recurrent_model_saves_and_trains_its_weights(load, rng, tmp_path):
    options = {"activations": ["Sigmoid", "Relu"]}
    proto, x = build(recurrent("GRU", 1, None, (1, 3, 3), **options).values[0], rng)
    loaded = load(proto)
    assert list(loaded.parameters) == ["s0", "s1", "s2"]
    loaded.save(tmp_path / "saved.onnx")
    assert_same(ft.load(tmp_path / "saved.onnx").compile()(x)[0], run_onnxruntime(proto, x=x)[0])


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_and_non_zero(centred, load, device, rng):
    nodes = [
        node("NonMaxSuppression", "boxes scores most overlap least", center_point_box=centred),
        node("Relu", "scores", "positive"),
        node("NonZero", "positive", "where"),
    ]
    stored = {"most": [30], "overlap": F32(0.2), "least": F32([-0.5])}
    proto = model(nodes, {"boxes": (2, 60, 4), "scores": (2, 3, 60)}, stored, "y where")
    for output in proto.graph.output:
        output.type.tensor_type.elem_type = TensorProto.INT64
    function = load(proto).compile(device=device)
    for shift in 0, 1, -9:
        boxes = rng.uniform(0.1, 1, (2, 60, 4)).astype(F32)
        scores = rng.standard_normal((2, 3, 60), F32).round(1) + shift
        expected = run_onnxruntime(proto, boxes=boxes, scores=scores)
        for actual, value in zip(function(boxes, scores), expected, strict=True):
            assert_same(actual, value)


def test_random_operators(load, device):
    nodes = [
        node("RandomNormalLike", "x", "a", mean=2.0, scale=3.0, seed=1.0),
        node("RandomNormal", "", "b", shape=[200, 100], dtype=11),
        node("RandomUniformLike", "x", "c", low=-1.0, high=5.0),
        node("RandomUniform", "", "d", shape=[200, 100]),
        node("Dropout", "x ratio on", "e mask"),
    ]
    x, on = np.ones((200, 100), F32), np.array(True)
    proto = model(nodes, {"x": x, "on": on}, {"ratio": F32(0.2)}, "a b c d e mask")
    function = load(proto).compile(device=device)
    first, second = function(x, on), function(x, ~on)
    moments = [(2, 3), (0, 1), (2, 3**0.5), (0.5, 12**-0.5), (1, 0.5)]
    for y, later, (mean, deviation) in zip(first, second, moments, strict=False):
        assert y.shape == x.shape and not np.array_equal(y, later)
        assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
    assert first[1].dtype == np.float64
    assert_same(first[4], first[5] * F32(1.25))
    assert_same(second[4], x)
