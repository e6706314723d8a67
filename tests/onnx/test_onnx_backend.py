"""The cases that ship with the onnx package, through faltung.backend."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test import loader
from onnx_models import assert_same, node, single

import faltung as ft
from faltung import backend

OPERATORS = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum
ConvInteger DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul
DepthToSpace DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand Flatten Floor Gather
GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual
GridSample GroupNormalization GRU HardSigmoid HardSwish Identity If InstanceNormalization IsInf
IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization LpPool
LRN LSTM MatMul Max MaxPool MaxUnpool Mean Min Mish Mod Mul Neg NegativeLogLikelihoodLoss
NonMaxSuppression NonZero Not OneHot Or Pad Pow PRelu QuantizeLinear Range Reciprocal ReduceL1
ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
ReduceSumSquare Relu Reshape Resize RMSNormalization RNN Round ScatterElements ScatterND
Selu SequenceAt SequenceConstruct SequenceEmpty SequenceInsert Shape Sigmoid Sign Sin Sinh Size
Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt
Squeeze Sub Sum Swish Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample
Where Xor
"""
TYPES = ["FLOAT", "DOUBLE", "FLOAT16", "INT64", "INT32", "INT8", "UINT8", "BOOL", "UNDEFINED"]
TYPES += ["BFLOAT16", "UINT64", "INT16", "UINT16", "UINT32"]

# Patterns of the cases that must fail, each with the reason. docs/onnx.md lists them too.
EXCEPTIONS = {
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts ceil_mode's overhang as padding, unlike the other cases and PyTorch"
    ),
    r"attention_4d_causal_fp16_expanded": "the expected values have float16's rounding errors",
    r"not_[234]d": "they are at opset 1",
    r"identity_sequence|if_seq|loop13_seq|sequence_insert_at_.*|split_to_sequence_.*": (
        "the model's own input or output is a sequence"
    ),
    r"identity_opt": "the model's own input is an optional",
    r"training_dropout(_default)?(_mask)?": "the expected mask comes from NumPy's generator",
}


def graphs(graph):
    yield graph
    for each in graph.node:
        for attribute in each.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def element_types(graph):
    for value in (*graph.input, *graph.output):
        kind = value.type
        while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
            kind = getattr(kind, field).elem_type
        yield kind.tensor_type.elem_type
    yield from (tensor.data_type for tensor in graph.initializer)
    for each in graph.node:
        for attribute in each.attribute:
            yield attribute.i if attribute.name == "to" else attribute.t.data_type


def is_in_scope(model):
    operators = set(OPERATORS.split())
    return all(
        all(each.op_type in operators and not each.domain for each in graph.node)
        and all(TensorProto.DataType.Name(kind) in TYPES for kind in element_types(graph))
        for graph in graphs(model.graph)
    )


def collect():
    # The node cases compute their expected values as they are imported.
    with warnings.catch_warnings(action="ignore"):
        cases = list(loader.load_model_tests(kind="node"))
    # Not every release ships all of these.
    for kind in "simple", "pytorch-converted", "pytorch-operator":
        if Path(loader.DATA_DIR, kind).is_dir():
            cases += loader.load_model_tests(kind=kind)
    for case in cases:
        case.model = case.model or onnx.load(Path(case.model_dir, "model.onnx"))
    return {case.name.removeprefix("test_"): case for case in cases if is_in_scope(case.model)}


def data_sets(case):
    def read(folder, kind):
        count = len(list(folder.glob(f"{kind}_*.pb")))
        return [onnx.load_tensor(folder / f"{kind}_{i}.pb") for i in range(count)]

    def arrays(values):
        return [numpy_helper.to_array(v) if isinstance(v, TensorProto) else v for v in values]

    sets = case.data_sets or [
        (read(folder, "input"), read(folder, "output"))
        for folder in Path(case.model_dir).glob("test_data_set_*")
    ]
    assert sets
    return [(arrays(inputs), arrays(outputs)) for inputs, outputs in sets]


def reason(name):
    return next((why for pattern, why in EXCEPTIONS.items() if re.fullmatch(pattern, name)), None)


CASES = collect()


@pytest.mark.parametrize("name", CASES)
def test_case(name, request):
    if why := reason(name):
        request.applymarker(pytest.mark.xfail(reason=why, strict=True))
    case = CASES[name]
    prepared = backend.prepare(case.model, request.config.getoption("--device"), threads=1)
    for inputs, outputs in data_sets(case):
        for actual, expected in zip(prepared.run(inputs), map(np.asarray, outputs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)
            elif expected.dtype.name == "bfloat16":
                # As ONNX's own runner compares this type.
                wide = actual.astype("float32"), expected.astype("float32")
                np.testing.assert_allclose(*wide, rtol=max(case.rtol, 2**-6), atol=case.atol)
            else:
                np.testing.assert_array_equal(actual, expected)


def test_at_most_two_cases_in_a_hundred_are_exceptions():
    assert len(CASES) > 1000
    assert sum(reason(name) is not None for name in CASES) <= 0.02 * len(CASES)


def test_the_interface():
    x = np.float32([1, -2])
    proto = single("Neg", x)
    for inputs in x, [x], {"x": x}:
        assert_same(backend.run_model(proto, inputs)["y"], -x)
    assert_same(backend.run_node(node("Mul", "x x"), [x, x], opset_version=13)[0], x * x)
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert backend.is_compatible(proto) and not backend.is_compatible(single("Det", x))
    with pytest.raises(ft.ModelError, match="Det"):
        backend.prepare(single("Det", x))
