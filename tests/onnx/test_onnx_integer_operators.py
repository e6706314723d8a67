"""The operators that compute on quantised values."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import assert_same, floats, model, node, run_onnxruntime, single

import faltung as ft

F32, U8, S8 = np.float32, np.uint8, np.int8


@pytest.fixture(params=[("reference", "default"), ("cpu", "default"), ("cpu", "strict")], ids=str)
def run(request, load):
    device, math = request.param
    return lambda proto, *inputs: load(proto).compile(device=device, math=math)(*inputs)[0]


def test_a_scale_for_each_filter(run):
    x, w = U8([[[[0, 3, 10, 255]]]]), S8([2, -3]).reshape(2, 1, 1, 1)
    stored = F32(0.5), U8(3), w, F32([0.25, 0.5]), S8([0, 0]), F32(0.125), U8(128)
    y = run(single("QLinearConv", x, *stored), x)
    assert_same(y[0, :, 0], U8([[122, 128, 142, 255], [146, 128, 86, 0]]))


def test_padding_is_the_zero_point(run):
    x = floats([-1, 0, 1, 4], (1, 1, 2, 2))
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("ConvInteger", "q w z", pads=[1] * 4),
    ]
    y = run(model(nodes, {"x": x}, {"w": np.ones((1, 1, 3, 3), U8)}), x)
    assert_same(y, np.full((1, 1, 2, 2), 204, np.int32))


def test_dynamic_quantisation_of_zeros(load, device):
    x = np.zeros(3, F32)
    proto = model([node("DynamicQuantizeLinear", "x", "q s z")], {"x": x}, outputs="q s z")
    results = load(proto).compile(device=device)(x)
    for actual, expected in zip(results, run_onnxruntime(proto, x=x), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("op", ["ConvInteger", "MatMulInteger"])
def test_the_largest_terms_over_a_long_sum(op, run):
    terms = 60_001
    shapes = [(1, terms, 1), (2, terms, 1)] if op == "ConvInteger" else [(1, terms), (terms, 2)]
    x, w = np.full(shapes[0], 255, U8), np.full(shapes[1], -128, S8)
    assert run(single(op, x, w), x).ravel().tolist() == [-128 * 255 * terms] * 2


@pytest.mark.parametrize("types", [(U8, S8), (U8, U8), (S8, S8), (S8, U8)], ids=str)
@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        ((5, 19), (19, 7), (), ()),
        ((5, 19), (19, 7), (5,), (7,)),
        ((2, 3, 5, 19), (3, 19, 7), (2, 3, 5, 1), (3, 1, 7)),
        ((19,), (2, 19, 7), (), (7,)),
        ((5, 19), (19,), (5,), ()),
        ((5, 0), (0, 7), (), ()),
        ((0, 3), (3, 7), (), ()),
    ],
)
def test_matmul_integer(a, b, a_zero, b_zero, types, run, rng):
    def draw(shape, dtype):
        return np.asarray(
            rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        )

    a, b, a_zero, b_zero = map(draw, (a, b, a_zero, b_zero), types * 2)
    rows = a_zero[:, None] if a_zero.ndim == 1 else a_zero
    expected = (a.astype(np.int32) - rows) @ (b.astype(np.int32) - b_zero)
    assert_same(run(single("MatMulInteger", a, b, a_zero, b_zero), a), expected)


def microsoft(op, x, *stored, **attributes):
    proto = single(op, x, *stored, domain="com.microsoft", **attributes)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


def contributed_cases(rng, dtype):
    def codes(*shape):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)

    middle = 128 if dtype == U8 else 0
    one, two, out = [(F32(s), dtype(middle + z)) for s, z in ((0.031, 7), (0.017, -9), (0.043, 3))]
    image, matrix = codes(2, 5, 6, 7), codes(6, 9)
    # In 7 bits, since ONNX Runtime's products saturate on some CPUs.
    w, scales = rng.integers(-64, 64, (9, 4), S8), F32([3, 4, 5, 6]) / 1000
    fraction = F32(1 / 256), dtype(middle - 128)
    bias = rng.integers(-999, 999, 4, np.int32)
    pool = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}
    return [
        microsoft("QLinearAdd", image, *one, codes(5, 1, 1), *two, *out),
        microsoft("QLinearMul", codes(7), *one, image, *two, *out),
        microsoft("QLinearSigmoid", image, *one, *fraction),
        microsoft("QLinearLeakyRelu", image, *one, *out, alpha=0.2),
        microsoft("QLinearAveragePool", image, *one, *out, **pool),
        microsoft("QLinearAveragePool", image, *one, *out, count_include_pad=1, **pool),
        microsoft("QLinearGlobalAveragePool", image, *one, *two, channels_last=1),
        microsoft("QGemm", matrix, *one, w, scales, S8([0] * 4), bias, *out, alpha=0.5),
        microsoft("QGemm", matrix, *one, w.T.copy(), scales[0], S8(0), transB=1),
        microsoft("MatMulIntegerToFloat", matrix, w, one[0], scales, one[1], None, F32(bias)),
        microsoft("DynamicQuantizeMatMul", F32(matrix) / 9, w, scales),
    ]


@pytest.mark.parametrize("dtype", [U8, S8])
def test_onnxruntimes_own_operators(dtype, run, rng):
    for proto in contributed_cases(rng, dtype):
        (declared,) = proto.graph.input
        kind = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        shape = [each.dim_value for each in declared.type.tensor_type.shape.dim]
        x = rng.integers(-128, 128, shape).astype(kind)
        actual, (expected,) = run(proto, x), run_onnxruntime(proto, x=x)
        if kind == F32 or expected.dtype == F32:
            assert_same(actual, expected)
        else:
            apart = np.abs(actual.astype(int) - expected)
            assert actual.dtype == expected.dtype
            assert apart.max() <= 1 and apart.mean() < 0.05, proto.graph.node[0].op_type


def test_softmax_and_where(run, rng):
    x, other = rng.integers(0, 256, (2, 3, 4, 5), U8)
    steps, out = (F32(0.02), U8(100)), (F32(1 / 256), U8(0))
    powers = np.exp((x - 100.0) * 0.02)
    for opset, axes in (13, 1), (11, (1, 2)):
        y = run(microsoft_softmax(x, *steps, *out, opset=opset), x)
        assert np.abs(y - 256 * powers / powers.sum(axes, keepdims=True)).max() < 0.501
    mask = x > other
    proto = microsoft("QLinearWhere", mask, x, *steps, other, F32(0.03), U8(9), F32(0.07), U8(50))
    chosen = np.where(mask, (x - 100.0) * 0.02, (other - 9.0) * 0.03)
    assert np.abs(run(proto, mask) - (chosen / 0.07 + 50)).max() < 0.501


def microsoft_softmax(x, *stored, opset):
    proto = microsoft("QLinearSoftmax", x, *stored, axis=1)
    proto.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    return proto


@pytest.mark.parametrize(
    ("op", "stored", "cause"),
    [
        ("ConvInteger", [F32([[[1]] * 2])], "both must be int8 or both uint8"),
        ("ConvInteger", [S8([[[1]] * 2]), S8(0)], "both must be int8 or both uint8"),
        ("ConvInteger", [S8([[[1]] * 2]), U8([1, 2])], "x's zero point .* must be one number"),
        ("ConvInteger", [S8([[[1]] * 3])], "x has 2 channels but w expects 3"),
        ("MatMulInteger", [S8([[1]] * 3), U8([[1, 2, 3]])], "varies within a sum"),
    ],
)
def test_refusals(op, stored, cause, load):
    with pytest.raises(ft.ModelError, match=cause):
        load(single(op, np.zeros((1, 2, 3), U8), *stored))
