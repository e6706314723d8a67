"""Compiled functions: their arguments, results, state and reports."""

import array
import ctypes
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper, save

import faltung as ft


def identity(shape, dtype="float32", **options):
    x = ft.input("x", shape, dtype)
    return ft.function([x], x, **options)


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__
        self.__dlpack_device__ = values.__dlpack_device__


def unaligned(a):
    return np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


def in_a_record(a):
    record = np.zeros(a.shape, [("tag", "u1"), ("value", a.dtype)])
    record["value"] = a
    return record["value"]


FORMS = {
    "fortran": np.asfortranarray,
    "negative strides": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": lambda a: a.repeat(2, 1)[:, ::2],
    "big-endian": lambda a: a.astype(">f4"),
    "unaligned": unaligned,
    "odd strides": in_a_record,
    "list": np.ndarray.tolist,
    "memoryview": memoryview,
    "ctypes": np.ctypeslib.as_ctypes,
    "dlpack": OnlyDLPack,
    "strided dlpack": lambda a: OnlyDLPack(np.asfortranarray(a)),
    "tensor": ft.Tensor,
}


@pytest.mark.parametrize("form", FORMS)
def test_arguments_in_any_form(form, sample, device):
    a = sample(3, 5)
    assert_array_equal(identity((3, 5), device=device)(FORMS[form](a)), a, strict=True)


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefdg", ">i2", ">u8", ">f8"])
def test_arguments_of_any_real_type(dtype, sample, device):
    a = abs(sample(7, dtype="int8")).astype(dtype)
    assert_array_equal(identity((7,), device=device)(a), a.astype("float32"), strict=True)


def test_conversion_loses_nothing(device):
    assert identity((), "float64", device=device)(0.1) == 0.1
    assert identity((1,), "int64", device=device)(np.uint64([2**62 + 1]))[0] == 2**62 + 1
    assert identity((), "int32", device=device)(np.int16(-3)).shape == ()
    assert identity((2,), device=device)(array.array("h", [1, -2])).tolist() == [1, -2]
    assert identity((), device=device)(ctypes.c_float(1.5)) == 1.5
    assert identity((None, 3), device=device)(np.zeros((0, 3))).shape == (0, 3)
    assert identity((2, 2), device=device)(np.broadcast_to(np.float32(4), (2, 2))).sum() == 16


@pytest.mark.parametrize(
    ("argument", "error", "message"),
    [
        ([1.0, 2.0], ft.Error, "floats are not converted to integers"),
        ([1, 2**40], ft.Error, "does not fit in int32"),
        (np.uint64([1, 2**63]), ft.Error, "9223372036854775808 does not fit in int32"),
        ([1, 2, 3], ft.ShapeError, r"\[3\]"),
        ([[1, 2]], ft.ShapeError, r"\[1,2\]"),
        ([1j, 2], TypeError, "real numbers.*complex128"),
        (["1", "2"], TypeError, "real numbers"),
        (np.array([1, 2], "datetime64[s]"), TypeError, "real numbers"),
        (None, TypeError, "but got None"),
        (ft.input("y", (2,)), TypeError, "holds no data"),
    ],
)
def test_refused_arguments(argument, error, message, device):
    with pytest.raises(error, match=message):
        identity((2,), "int32", device=device)(argument)


def test_arguments_by_position_and_by_name(device):
    a, b = ft.input("a", ()), ft.input("self", ())
    f = ft.function([a, b], [a - b], device=device)
    assert f(5, 2) == f(5, self=2) == f(self=2, a=5) == [3]
    for args, kwargs, message in [
        ((5,), {}, "argument"),
        ((5,), {"c": 2}, '"c"'),
        ((5, 2), {"a": 1}, '"a"'),
    ]:
        with pytest.raises(ft.Error, match=message):
            f(*args, **kwargs)


def test_results_are_the_callers_own(sample, device):
    a = sample(4)
    x, w = ft.input("x", (4,)), ft.parameter(a)
    f = ft.function([x], [x, x, w, ft.constant(a)], device=device)
    references = sys.getrefcount(a)
    results = f(a) + f(a)
    assert sys.getrefcount(a) == references
    for i, result in enumerate(results):
        result += i
    assert_array_equal(f(a), [a] * 4)
    del f, w
    gc.collect()
    assert_array_equal(results, [a + i for i in range(8)])


def test_new_values_take_their_type_from_arrays_only():
    assert (
        ft.constant(0.5).dtype == ft.parameter([[0.5]]).dtype == ft.Tensor([0.5]).dtype == "float32"
    )
    assert ft.constant(np.ones(2)).dtype == ft.constant(0.1, "float64").dtype == np.float64
    assert (ft.constant([1, 2]).dtype, ft.constant(True).dtype) == ("int64", "bool")
    with pytest.raises(OverflowError, match="300"):
        ft.constant(300, "uint8")


def test_parameters_are_read_assigned_and_updated(sample, device):
    start, a = sample(3), sample(3)
    x, w = ft.input("x", (3,)), ft.parameter(start, name="w")
    step = ft.function([x], w * 1, updates={w: w + x}, device=device)
    before = w.value
    assert_array_equal(step(a), start)
    assert_array_equal(w.value, start + a, strict=True)
    assert_array_equal(before, start)
    with pytest.raises(ValueError, match="read-only"):
        w.value[0] = 0
    w.value = [1, 2, 3]
    ft.function([], [], updates=[(w, 2 * w)], device=device)()
    assert step(a).tolist() == [2, 4, 6]
    with pytest.raises(ft.ShapeError):
        w.value = [1, 2]
    with pytest.raises(ft.Error, match="not a parameter"):
        ft.function([x], x, updates={x: x + 1})


def test_tensors(sample, device):
    a = sample(2, 3)
    tensor = identity((2, 3), device=device, keep_on_device=True)(a)
    assert (type(tensor), tensor.shape, tensor.dtype) == (ft.Tensor, (2, 3), "float32")
    assert np.shares_memory(tensor.numpy(), np.asarray(tensor.to("cpu")))
    assert_array_equal(
        tensor.astype("float16").reshape(6).numpy(), a.astype("float16").ravel(), strict=True
    )


def test_reports_change_no_state(sample):
    a, count = sample(1, 8, 6, 6), ft.parameter(0.0)
    x = ft.input("x", ("n", 8, 6, 6))
    y = ft.conv(x, ft.parameter(sample(4, 8, 3, 3)), algorithm="winograd") * 1
    f = ft.function([x], y, updates={count: count + 1}, threads=1)
    (step,) = [step for step in f.steps(a) if step.op == "conv"]
    assert (step.algorithm, step.device, step.flops) == ("winograd", "cpu", 2 * 4 * 8 * 9 * 16)
    assert repr(step).startswith("Step(op='conv', algorithm='winograd'")
    assert "winograd" in f.explain(x=a)
    profile = f.profile(a, runs=2)
    assert [entry.step.op for entry in profile.steps] == [step.op for step in f.steps(a)]
    assert profile.memory.weights == f.memory(a).weights > 0
    assert sum(f.rewrites(a).values()) > 0
    assert (f.threads, count.value) == (1, 0)


def test_devices():
    assert {"cpu", "reference"} <= {device.name for device in ft.devices()}
    with pytest.raises(ft.DeviceError, match="abacus"):
        identity((), device="abacus")


def test_one_function_serves_several_threads(sample, device):
    x = ft.input("x", (None,))
    f = ft.function_per_shape([x], lambda known: known[0] * len(known[0]), device=device)
    arrays = [sample(1 + i % 5) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for a, (result,) in zip(arrays, pool.map(f, arrays), strict=True):
            assert_allclose(result, a * len(a), rtol=1e-6)
    with pytest.raises(ZeroDivisionError):
        ft.function_per_shape([x], lambda known: 1 / 0, device=device)([1.0])


def test_models(sample, device, tmp_path):
    a, w = sample(2, 3), sample(3, 4)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])],
        "dense",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 4])],
        [numpy_helper.from_array(w, "w")],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    model = ft.load(tmp_path / "m.onnx")
    assert [(v.name, v.dtype, v.shape) for v in model.inputs] == [("x", "float32", ("n", 3))]
    f = model.compile(device=device)
    assert_allclose(f(x=a), [np.maximum(a @ w, 0)], atol=1e-5)
    model.parameters["w"].value = -w
    assert_allclose(f(a), [np.maximum(a @ -w, 0)], atol=1e-5)
    x = ft.input("x", (2, 3))
    assert_allclose(
        ft.function([x], model(x, outputs=["h"]), device=device)(a), [a @ -w], atol=1e-5
    )
    with pytest.raises(ft.ModelError, match=r"missing.\.onnx"):
        ft.load(tmp_path / "missing\udce9.onnx")  # a name in Latin-1


def test_files(sample, tmp_path):
    a = sample(2, 3)
    ft.save_npy(tmp_path / "a.npy", a.T)
    assert_array_equal(np.load(tmp_path / "a.npy"), a.T, strict=True)
    assert_array_equal(ft.load_npy(str(tmp_path / "a.npy")), a.T, strict=True)
    assert ft.preprocess_imagenet(sample(3, 40, 50).clip(0, 1), 8, 12).shape[-3:] == (3, 8, 12)
