"""The cases that ship with the onnx package, through faltung.backend."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.backend.test import loader
from onnx_cases import NODE_CASES, collect, compare, data_sets
from onnx_models import assert_same, node, single

import faltung as ft
from faltung import backend

# Patterns of the cases that must fail, each with the reason. docs/onnx.md lists them too.
EXCEPTIONS = {
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts ceil_mode's overhang as padding, unlike the other cases and PyTorch"
    ),
    r"attention_4d_causal_fp16_expanded": "the expected values have float16's rounding errors",
    r"training_dropout(_default)?(_mask)?|bernoulli.*": "the expected draws are NumPy's",
    r"dft_inverse(_opset19)?": "it expects 2e-7, a rounding error, where the exact result is 0",
    r"gradient_of_.*": "the Gradient operator of the training preview is not supported",
    r"image_decoder_decode_jpeg2k_rgb": "no decoder for the format is linked",
}

CASES = dict(NODE_CASES)
# Not every release ships all of these.
for kind in "simple", "pytorch-converted", "pytorch-operator":
    if Path(loader.DATA_DIR, kind).is_dir():
        CASES |= collect(kind)


def element_types(case):
    """0 for what is no tensor."""
    graph = case.model.graph
    return {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}


def reason(name):
    if TensorProto.STRING in element_types(CASES[name]):
        return "it has strings"
    return next((why for pattern, why in EXCEPTIONS.items() if re.fullmatch(pattern, name)), None)


@pytest.mark.parametrize("name", CASES)
def test_case(name, request):
    if why := reason(name):
        request.applymarker(pytest.mark.xfail(reason=why, strict=True))
    case = CASES[name]
    prepared = backend.prepare(case.model, request.config.getoption("--device"), threads=1)
    for inputs, outputs in data_sets(case):
        compare(prepared.run(inputs), outputs, case)


def test_at_most_one_numeric_case_in_a_hundred_is_an_exception():
    numeric = [
        name
        for name, case in NODE_CASES.items()
        if not element_types(case) & {0, TensorProto.STRING}
    ]
    failing = sum(reason(name) is not None for name in numeric)
    print(f"\n{len(numeric) - failing} of {len(numeric)} cases with numeric tensors pass")
    assert len(numeric) > 2000 and failing <= 0.01 * len(numeric)


def test_more_node_cases_pass_than_on_onnxruntime():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4

    def passes(case):
        try:
            session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
            for inputs, outputs in data_sets(case):
                arrays = [x if isinstance(x, list | None) else np.asarray(x) for x in inputs]
                feed = dict(zip((x.name for x in case.model.graph.input), arrays, strict=True))
                compare(session.run(None, feed), outputs, case)
        except Exception:
            return False
        return True

    theirs = sum(map(passes, NODE_CASES.values()))
    ours = sum(reason(name) is None for name in NODE_CASES)
    print(f"\nOf {len(NODE_CASES)} node cases, {ours} pass, and {theirs} on ONNX Runtime")
    assert ours > theirs > 1000


def test_the_interface():
    x = np.float32([1, -2])
    proto = single("Neg", x)
    for inputs in x, [x], {"x": x}:
        assert_same(backend.run_model(proto, inputs)["y"], -x)
    assert_same(backend.run_node(node("Mul", "x x"), [x, x], opset_version=13)[0], x * x)
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert backend.is_compatible(proto) and not backend.is_compatible(single("StringConcat", x))
    with pytest.raises(ft.ModelError, match="StringConcat"):
        backend.prepare(single("StringConcat", x))
