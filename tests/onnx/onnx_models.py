"""Small ONNX models, written to files."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and _ leaves one out."""
    inputs = ["" if name == "_" else name for name in inputs.split()]
    return helper.make_node(op, inputs, outputs.split(), **attributes)


def model(nodes, inputs, stored=None, outputs="y", opset=20):
    """An input is declared by an array, or by the shape of a float32 one."""

    def declare(name, like):
        if isinstance(like, np.ndarray):
            kind = helper.np_dtype_to_tensor_dtype(like.dtype)
            return helper.make_tensor_value_info(name, kind, like.shape)
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, like)

    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, like) for name, like in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (stored or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def single(op, x, *stored, opset=20, **attributes):
    """One node that reads the input x and then initializers."""
    names = ["_" if value is None else f"s{i}" for i, value in enumerate(stored)]
    values = {name: value for name, value in zip(names, stored, strict=True) if name != "_"}
    return model([node(op, " ".join(["x", *names]), **attributes)], {"x": x}, values, opset=opset)


def floats(values, shape=(1, 1, -1)):
    return np.asarray(values, np.float32).reshape(shape)


def run_onnxruntime(proto, **inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)


def assert_same(actual, expected):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)
    else:
        np.testing.assert_array_equal(actual, expected)
