"""Products as a GPU gets them: under Oclgrind, with kinds of tuning that CLBlast has for GPUs."""

import json
import subprocess
import sys

import pytest

# The threshold is lowered, so that small products take the kernel that is meant for large ones.
PROGRAM = """
import ctypes, json, os, sys
import numpy as np
import faltung as ft

opencl, blas = ctypes.CDLL(None), ctypes.CDLL("libclblast.so.1")
platform, device = ctypes.c_void_p(), ctypes.c_void_p()
opencl.clGetPlatformIDs(1, ctypes.byref(platform), None)
opencl.clGetDeviceIDs(platform, ctypes.c_ulong(0xFFFFFFFF), 1, ctypes.byref(device), None)
for kernel, values in json.loads(sys.argv[1]).items():
    names = (ctypes.c_char_p * len(values))(*map(str.encode, values))
    numbers = (ctypes.c_size_t * len(values))(*values.values())
    count = ctypes.c_size_t(len(values))
    assert blas.CLBlastOverrideParameters(device, kernel.encode(), 32, count, names, numbers) == 0

rng = np.random.default_rng(0)
shapes = (2, 16, 32), (2, 32, 48), (2, 16, 48)
arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
a, b, c = inputs = [ft.input(name, x.shape) for name, x in zip("abc", arrays)]
outputs = [a @ b, ft.swapaxes(a, 1, 2) @ c, c @ ft.swapaxes(b, 1, 2)]
outputs.append(a[:, :9, :31] @ b[:, :31, :19])
print(ft.function(inputs, outputs, device="opencl").verify(*arrays), flush=True)
os._exit(0)  # Oclgrind 21.10 may crash in CLBlast's exit handler.
"""
NAMES = "GEMMK KREG KWG KWI MDIMA MDIMC MWG NDIMB NDIMC NWG SA SB STRM STRN VWM VWN"
TUNINGS = {
    "local memory": [0, 1, 16, 2, 4, 4, 16, 4, 4, 16, 1, 1, 0, 0, 2, 2],
    "register tiles that are not square": [1, 2, 1, 1, 4, 4, 16, 8, 8, 32, 0, 0, 0, 0, 2, 2],
}


@pytest.mark.parametrize("tuning", TUNINGS)
def test_large_products(tuning, tmp_path, monkeypatch):
    parameters = {
        "Xgemm": dict(zip(NAMES.split(), TUNINGS[tuning], strict=True)),
        "GemmRoutine": {"XGEMM_MIN_INDIRECT_SIZE": 0},
    }
    log = tmp_path / "log"
    monkeypatch.setenv("FALTUNG_CACHE_DIR", str(tmp_path))
    command = ["oclgrind", "--log", log, sys.executable, "-c", PROGRAM, json.dumps(parameters)]
    assert subprocess.check_output(command, text=True).startswith("ok")
    assert log.read_text() == ""
