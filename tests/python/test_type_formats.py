"""Every element type through every format, with each format's own library on the other side."""

import json
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

import faltung as ft

IN_NUMPY = ["float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool"]
IN_NUMPY += ["uint64", "int16", "uint16", "uint32"]
ALL = [*IN_NUMPY, "bfloat16"]


def values_of(rng, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 3), dtype)
    return rng.standard_normal((2, 3)).astype(dtype)


@pytest.mark.parametrize("name", IN_NUMPY)
def test_npy_and_dlpack(name, rng, tmp_path):
    a = values_of(rng, name)
    np.save(tmp_path / "theirs.npy", a)
    assert_array_equal(ft.load_npy_as_stored(tmp_path / "theirs.npy"), a, strict=True)
    tensor = ft.Tensor(a, name)
    ft.save_npy(tmp_path / "ours.npy", tensor)
    assert_array_equal(np.load(tmp_path / "ours.npy"), a, strict=True)
    assert_array_equal(np.from_dlpack(tensor), a, strict=True)
    assert_array_equal(ft.from_dlpack(a.__dlpack__()).numpy(), a, strict=True)


@pytest.mark.parametrize(
    ("name", "wider"), [("int16", "int32"), ("uint32", "int64"), ("bfloat16", "float32")]
)
def test_an_array_without_a_declared_type_widens(name, wider, rng):
    a = values_of(rng, name)
    assert ft.Tensor(a).dtype == ft.constant(a).dtype == ft.parameter(a).dtype == wider


def test_npy_has_no_bfloat16(rng, tmp_path):
    with pytest.raises(ft.Error, match="bfloat16"):
        ft.save_npy(tmp_path / "a.npy", ft.Tensor(values_of(rng, "bfloat16"), "bfloat16"))


@pytest.mark.parametrize("name", ALL)
def test_checkpoints(name, rng, tmp_path):
    a = values_of(rng, name)
    p = ft.parameter(a, "p", dtype=name)
    function = ft.function([], p)
    ft.save_checkpoint(tmp_path / "state", function)
    assert_array_equal(load_file(tmp_path / "state")["p"], a, strict=True)
    p.value = np.zeros_like(a)
    ft.load_checkpoint(tmp_path / "state", function)
    assert_array_equal(function(), a, strict=True)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", ALL)
def test_onnx(name, raw, rng, tmp_path):
    a, b = values_of(rng, name), values_of(rng, name)
    kind = helper.np_dtype_to_tensor_dtype(a.dtype)
    stored = numpy_helper.from_array(b, "b") if raw else helper.make_tensor("b", kind, b.shape, b)
    graph = helper.make_graph(
        [helper.make_node("Concat", ["a", "b"], ["y"], axis=0)],
        "joins",
        [helper.make_tensor_value_info("a", kind, a.shape)],
        [helper.make_tensor_value_info("y", kind, (4, 3))],
        [stored],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), tmp_path / "m")
    model = ft.load(tmp_path / "m")
    assert_array_equal(model.compile()(a)[0], np.concat([a, b]), strict=True)

    x = ft.input("a", a.shape, name)
    ft.save(tmp_path / "again.onnx", [x], model(x))
    onnx.checker.check_model(tmp_path / "again.onnx", full_check=True)
    assert_array_equal(ft.load(tmp_path / "again.onnx").compile()(a)[0], np.concat([a, b]))


def test_the_command_keeps_every_bit_of_a_uint64(tmp_path):
    x, a = ft.input("x", (2,), "uint64"), np.array([2**64 - 2, 2**63], "uint64")
    ft.save(tmp_path / "m.onnx", [x], [x + 1])
    np.save(tmp_path / "x.npy", a)
    command = ["faltung", "run", "m.onnx", "x.npy", "--json"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert report["results"][0]["outputs"][0]["first"] == (a + 1).tolist()
