"""The cases that ship with the onnx package."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test import loader


def collect(kind):
    # The node cases compute their expected values as they are imported.
    with warnings.catch_warnings(action="ignore"):
        cases = list(loader.load_model_tests(kind=kind))
    for case in cases:
        case.model = case.model or onnx.load(Path(case.model_dir, "model.onnx"))
    return {case.name.removeprefix("test_"): case for case in cases}


NODE_CASES = collect("node")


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


def compare(actual, expected, case):
    """As ONNX's own runner does."""
    if expected is None:
        assert actual is None
        return
    if isinstance(expected, list | tuple):
        for one, other in zip(actual, expected, strict=True):
            compare(one, other, case)
        return
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    wide = actual.astype("float64"), expected.astype("float64")
    np.testing.assert_allclose(*wide, rtol=rtol, atol=case.atol)
