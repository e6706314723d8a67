"""Single operators against ONNX Runtime. A tuple stands for random float32 of that shape."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx_models import assert_same, model, node, run_onnxruntime, single

import faltung as ft

IMAGE = (2, 4, 7, 6)
END = 2**63 - 1
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Dropout Elu Erf Exp Flatten Floor Gelu
GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log LogSoftmax
Mish Neg Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Round Selu Shape Sigmoid Sign Sin
Sinh Softmax Softplus Softsign Sqrt Tan Tanh Transpose Celu LpNormalization ReduceL1 ReduceL2
ReduceLogSumExp ReduceSumSquare ThresholdedRelu Trilu"""
BINARY = "Add Sub Mul Div Min Max Sum Mean Equal Less LessOrEqual Greater GreaterOrEqual PRelu"
POSITIVE = np.float32([0.5, 1, 2, 3])
TRUTH = np.array([[True, False], [False, False]])


def case(op, *inputs, **attributes):
    name = " ".join([op, *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param(op, inputs, attributes, id=name)


CASES = [
    *(case(op, IMAGE) for op in UNARY.split()),
    *(case(op, IMAGE, (4, 1, 6)) for op in BINARY.split()),
    *(case(op, TRUTH, TRUTH[0]) for op in ["And", "Or", "Xor"]),
    case("Not", TRUTH),
    case("Where", TRUTH, (2,), (3, 1, 1)),
    case("Pow", IMAGE, np.int64(3)),
    case("Mod", np.int32([7, -7, 7, -7]), np.int32([3, 3, -3, -3])),
    case("Mod", IMAGE, (6,), fmod=1),
    case("Clip", IMAGE, None, np.float32(0.5)),
    case("Clip", IMAGE, np.float32(0.5), np.float32(-0.5)),
    case("Clip", IMAGE, min=-0.5, max=0.25, opset=10),
    case("Gelu", IMAGE, approximate="tanh"),
    case("HardSigmoid", IMAGE, alpha=0.7, beta=0.1),
    case("IsInf", np.float32([np.inf, -np.inf, 0]), detect_negative=0),
    case("Cast", IMAGE, to=TensorProto.INT32),
    case("CastLike", IMAGE, np.bool_(True)),
    case("Conv", IMAGE, (6, 2, 3, 2), (6,), group=2, pads=[1, 0, 2, 1], strides=[2, 1]),
    case("Conv", IMAGE, (3, 4, 3, 2), dilations=[2, 3], auto_pad="VALID"),
    case("Conv", IMAGE, (3, 4, 2, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("Conv", IMAGE, (3, 4, 2, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("Conv", (1, 2, 4, 5, 3), (3, 2, 2, 3, 1), kernel_shape=[2, 3, 1]),
    case("ConvTranspose", IMAGE, (4, 3, 3, 2), (6,), group=2, pads=[1, 0, 2, 1], dilations=[1, 2]),
    case("ConvTranspose", IMAGE, (4, 3, 3, 2), strides=[2, 3], output_padding=[1, 2]),
    case("MaxPool", IMAGE, kernel_shape=[3, 2]),
    case("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[0, 1, 0, 1], ceil_mode=1),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 1]),
    case("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 1, 2, 0]),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 1, 2, 0], count_include_pad=1),
    case("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    case("BatchNormalization", IMAGE, (4,), (4,), (4,), POSITIVE, epsilon=0.25, momentum=0.5),
    case("BatchNormalization", (3, 4), (4,), (4,), (4,), POSITIVE, spatial=1, opset=7),
    case("LayerNormalization", IMAGE, (7, 6), (7, 6), axis=2, epsilon=0.25),
    case("Softmax", IMAGE, axis=1),
    case("Softmax", IMAGE, opset=11),
    case("Dropout", IMAGE, np.float32(0.5), np.bool_(False), seed=1),
    case("Dropout", IMAGE, ratio=0.5, opset=10),
    case("ReduceMean", IMAGE, [-1, -2], keepdims=0),
    case("ReduceMean", IMAGE, axes=[0, 2], opset=17),
    case("ReduceMean", IMAGE, noop_with_empty_axes=1),
    case("ReduceMean", np.int32([[-7, 2], [7, 2]]), [1]),
    case("ReduceSum", IMAGE, [1], opset=13),
    case("ReduceProd", IMAGE, [1]),
    case("ArgMax", IMAGE, axis=-1, keepdims=0),
    case("ArgMin", np.int32([[1, 0, 0], [2, 2, 3]]), axis=1, select_last_index=1),
    case("CumSum", IMAGE, np.int64(-2), exclusive=1, reverse=1),
    case("GatherElements", (3, 4), [[0, -1, 2], [3, 3, 1]], axis=1),
    case("Gemm", (3, 4), (5, 4), (5,), transB=1),
    case("Gemm", (4, 3), (4, 5), (3, 1), transA=1, alpha=0.5, beta=-2.0),
    case("MatMul", IMAGE, (4, 6, 3)),
    case("MatMul", IMAGE, (6,)),
    case("Flatten", IMAGE, axis=4),
    case("Flatten", IMAGE, axis=-1),
    case("Reshape", IMAGE, [0, -1, 3]),
    case("Reshape", (0, 3), [3, 0], allowzero=1),
    case("Shape", IMAGE, start=-3, end=9),
    case("Squeeze", (1, 3, 1)),
    case("Squeeze", (1, 3, 1), [-1]),
    case("Squeeze", (1, 3, 1), axes=[0], opset=11),
    case("Unsqueeze", IMAGE, [-1, 0]),
    case("Transpose", IMAGE, perm=[0, 2, 3, 1]),
    case("Expand", (3, 1), [2, 1, 4]),
    case("Concat", IMAGE, (2, 4, 7, 1), axis=-1),
    case("Gather", IMAGE, [[0, -1], [3, 3]], axis=2),
    case("Gather", IMAGE, np.int32(-2), axis=1),
    case("Slice", IMAGE, [1, -1], [END, -END], [2, -1], [2, -2]),
    case("Slice", IMAGE, [-99], [-END - 1], [1], [-1]),
    case("Slice", IMAGE, starts=[1, 1], ends=[2, -1], opset=9),
    case("Pad", IMAGE, [0, 0, 1, -2, 0, 1, -1, 3], np.float32(1.5)),
    case("Pad", IMAGE, [-3, 2], None, [2], mode="wrap"),
    case("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, 2, 0], value=2.0, opset=10),
    *(case("Pad", IMAGE, [2, 1, 0, 3], None, [-1, 2], mode=m) for m in ["edge", "reflect", "wrap"]),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES)
def test_operator_matches_onnxruntime(op, inputs, attributes, run, rng):
    x, *stored = (rng.standard_normal(v, np.float32) if type(v) is tuple else v for v in inputs)
    proto = single(op, x, *stored, **attributes)
    assert_same(run(proto, x), run_onnxruntime(proto, x=x)[0])


def test_opset_6_broadcasts_at_an_axis(run, rng):
    x, b = rng.standard_normal(IMAGE, np.float32), rng.standard_normal(4, np.float32)
    assert_same(run(single("Mul", x, b, broadcast=1, axis=1, opset=6), x), x * b[:, None, None])


def test_further_outputs(load, device, rng):
    x, scale = rng.standard_normal(IMAGE, np.float32), rng.standard_normal(6, np.float32)
    nodes = [node("LayerNormalization", "x s", "a mean rstd"), node("Dropout", "a", "y mask")]
    proto = model(nodes, {"x": x}, {"s": scale}, "y mean rstd mask")
    results = load(proto).compile(device=device)(x)
    for actual, expected in zip(results, run_onnxruntime(proto, x=x), strict=True):
        assert_same(actual, expected)


def test_shape_arithmetic_stays_out_of_the_graph(load, device, rng):
    nodes = [
        node("Shape", "x", "shape"),
        node("Constant", "", "last", value_int=-1),
        node("Gather", "shape last", "w"),
        node("Sub", "three w", "negative"),
        node("Div", "negative two", "toward_zero"),
        node("Mul", "toward_zero last", "half"),
        node("Unsqueeze", "half zero", "amount"),
        # How PyTorch writes the pads of F.pad(x, (amount, 1)).
        node("ConstantOfShape", "four", "zeros", value=numpy_helper.from_array(np.int64([0]))),
        node("Concat", "amount one zeros", "reversed", axis=0),
        node("Reshape", "reversed pair", "pairs"),
        node("Slice", "pairs back begin zero back", "ordered"),
        node("Transpose", "ordered", "sides"),
        node("Reshape", "sides back", "flat"),
        node("Cast", "flat", "pads", to=TensorProto.INT64),
        node("Pad", "x pads", "padded"),
        node("Slice", "shape zero one", "n"),
        node("Concat", "n back", "rows", axis=0),
        node("Reshape", "padded rows"),
    ]
    stored = {"two": 2, "three": 3, "zero": [0], "one": [1], "four": [4], "back": [-1]}
    proto = model(nodes, {"x": ("n", 2, "w")}, stored | {"pair": [-1, 2], "begin": [-END]})
    loaded = load(proto)
    symbolic = ft.input("x", (None, 2, None))
    assert "concat" not in ft.format_graph(loaded(symbolic))
    for f in (
        loaded.compile(device=device),
        ft.function([symbolic], loaded(symbolic), device=device),
    ):
        for shape in (1, 2, 8), (3, 2, 5), (2, 2, 2):
            x = rng.standard_normal(shape, np.float32)
            assert_same(f(x)[0], run_onnxruntime(proto, x=x)[0])


@pytest.mark.parametrize(
    ("op", "stored", "attributes", "cause"),
    [
        ("Relu", [], {"alpha": 0.5}, 'attribute "alpha" is not supported'),
        ("Relu", [[1]], {}, r'input 1 \("s0"\) is not supported'),
        ("Add", [], {}, "input 1 is missing"),
        ("Add", [[1]], {}, "must have one type"),
        ("Unsqueeze", [[0]], {"axes": [0]}, '"axes" is not supported at opset 20'),
        ("Softmax", [], {"axis": 1.0}, '"axis" has the wrong type'),
        ("Softmax", [], {"axis": 2**32}, "axis 4294967296 is out of range"),
        ("Gather", [[2]], {}, "index 2 is out of range"),
        ("Cast", [], {"to": TensorProto.COMPLEX64}, "complex64 is not supported"),
        ("Pad", [[0] * 8], {"mode": "mirror"}, 'mode "mirror" is not one of'),
        ("MaxPool", [], {}, '"kernel_shape" is missing'),
        ("MaxPool", [], {"kernel_shape": [2, 2], "ceil_mode": 2}, "ceil_mode is 2"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "auto_pad": "VALID", "pads": [1] * 4}, "both"),
    ],
)
def test_what_is_not_handled_is_refused(op, stored, attributes, cause, load):
    with pytest.raises(ft.ModelError, match=f'model.onnx: {op}: .*{cause}.*in node "y"$'):
        load(single(op, IMAGE, *stored, **attributes))
