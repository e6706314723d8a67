"""The C API: its example against an installed prefix, and its errors through ctypes."""

import ctypes
import os
import subprocess
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest

import faltung as ft

ROOT = Path(__file__).parents[2]
ERROR, SHAPE_ERROR, MODEL_ERROR, DEVICE_ERROR = range(1, 5)


@pytest.fixture
def saved(tmp_path, rng):
    w = rng.standard_normal((3, 4), np.float32)
    x = ft.input("x", ("n", 3))
    ft.save(tmp_path / "model.onnx", [x], [x @ ft.parameter(w, "w")])
    return tmp_path / "model.onnx", w


def test_the_example_builds_with_pkg_config_and_runs(saved, tmp_path):
    def run(*command, **env):
        return subprocess.check_output(command, text=True, env=os.environ | env)

    run("cmake", "--install", ROOT / "build/dev", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "prefix")
    (folder,) = prefix.glob("lib*/pkgconfig")
    flags = run("pkg-config", "--cflags", "--libs", "faltung", PKG_CONFIG_PATH=str(folder)).split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("gcc", *strict, ROOT / "examples/run_model.c", *flags, "-o", tmp_path / "run_model")
    printed = run(tmp_path / "run_model", saved[0], LD_LIBRARY_PATH=str(folder.parent))
    names, _, numbers = printed.partition(":")
    assert names == "x -> output"
    np.testing.assert_allclose(np.float32(numbers.split()), saved[1].sum(0), rtol=1e-4)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def described(x):
    sizes = c_int64 * x.ndim
    strides = sizes(*(stride // 4 for stride in x.strides))
    return byref(
        DLTensor(x.ctypes.data, (1, 0), x.ndim, (2, 32, 1, 0), sizes(*x.shape), strides, 0)
    )


@pytest.fixture
def library():
    library = ctypes.CDLL(ROOT / "build/dev/bin/libfaltung-c.so.1")
    library.faltung_last_error.restype = c_char_p
    return library


def test_it_runs_on_the_callers_buffers(library, saved, rng):
    model, function, contents = c_void_p(), c_void_p(), saved[0].read_bytes()
    assert library.faltung_load_bytes(contents, c_size_t(len(contents)), byref(model)) == 0
    assert library.faltung_compile(model, None, 1, b"strict", byref(function)) == 0
    library.faltung_free_model(model)

    def run(x, y, outputs=1):
        return library.faltung_run(
            function, described(x), c_size_t(1), described(y), c_size_t(outputs)
        )

    x, y = rng.standard_normal((3, 5), np.float32).T, np.zeros((5, 4), np.float32)
    assert run(x, y) == 0
    np.testing.assert_allclose(y, x @ saved[1], atol=1e-5)
    for status, cause, arguments in [
        (SHAPE_ERROR, b'input "x" has the shape [3,5]', (x.T, y)),
        (SHAPE_ERROR, b"is float32[5,4], but its buffer is float32[4,4]", (x, y[:4])),
        (ERROR, b"compact", (x, np.zeros((4, 5), np.float32).T)),
        (ERROR, b"has 1 outputs, not 2", (x, y, 2)),
    ]:
        assert run(*arguments) == status and cause in library.faltung_last_error()
    library.faltung_free_function(function)


def test_every_failure_has_a_status_and_a_message(library, saved):
    model, function = c_void_p(1), c_void_p(1)
    assert library.faltung_load(b"absent.onnx", byref(model)) == MODEL_ERROR and not model
    assert b"absent.onnx: cannot open it" in library.faltung_last_error()
    assert library.faltung_load(None, byref(model)) == ERROR
    assert library.faltung_last_error() == b"path is NULL"
    assert library.faltung_load(bytes(saved[0]), byref(model)) == 0
    assert library.faltung_compile(model, b"tpu", 0, None, byref(function)) == DEVICE_ERROR
    assert library.faltung_compile(model, None, -1, None, byref(function)) == ERROR and not function
    library.faltung_free_model(model)
    library.faltung_free_model(None)
