"""Asking for `cuda` where something is missing. No GPU is visible to any of these processes."""

import ctypes.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(__file__).parents[2] / "build" / "dev"
MODULE = BUILD / "bin" / "libfaltung_cuda.so"
needs_module = pytest.mark.skipif(not MODULE.exists(), reason="built without the CUDA toolkit")

ASK = """
import numpy as np
import faltung as ft

x, values = ft.input("x", (2,)), np.float32([1, -2])
assert not any(device.name.startswith("cuda") for device in ft.devices())
for use in (lambda: ft.function([x], -x, device="cuda"), lambda: ft.Tensor(values).to("cuda:1")):
    try:
        use()
    except ft.DeviceError as error:
        print(error)
assert ft.function([x], -x)(values).tolist() == [-1, 2]
"""


def run(*command, **variables):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def refusal(**variables):
    """What Python and the command both say, while everything else works."""
    python = run(sys.executable, "-c", ASK, **variables)
    assert python.returncode == 0, python.stderr
    first, second = python.stdout.splitlines()
    assert first.replace('"cuda"', '"cuda:1"') == second
    command = run("faltung", "selftest", "--device", "cuda", **variables)
    assert command.returncode == 2
    assert first in command.stderr
    return first


@pytest.fixture
def toolkit(tmp_path):
    """A folder of links to the toolkit's libraries, and to its stub of the driver."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    libraries = Path(re.search(r"CUDA_CUDART:FILEPATH=(.*)", cache)[1]).parent
    if not (libraries / "stubs" / "libcuda.so").exists():
        pytest.skip("this toolkit has no stub of the driver")
    (tmp_path / "libcuda.so.1").symlink_to(libraries / "stubs" / "libcuda.so")
    for path in libraries.glob("lib*.so.*"):
        (tmp_path / path.name).symlink_to(path)
    return tmp_path


def spoil(folder, library):
    """The loader stops at a file that is no library, so this also hides the system's."""
    for path in folder.glob(f"{library}.so.*"):
        path.unlink()
        path.touch()


def test_without_a_gpu():
    if not MODULE.exists():
        cause = "built only where CMake finds the CUDA toolkit"
    elif ctypes.util.find_library("cuda"):
        cause = "finds no GPU|is missing"
    else:
        cause = r"NVIDIA's driver is missing \(libcuda.so.1: "
    assert re.match(f'there is no device "cuda": .*({cause})', refusal())


def test_without_the_module(tmp_path):
    for name in "faltung", "libfaltung.so":
        shutil.copy(BUILD / "bin" / name, tmp_path)
    preload = str(tmp_path / "libfaltung.so")
    result = run(tmp_path / "faltung", "selftest", "--device", "cuda", LD_PRELOAD=preload)
    assert result.returncode == 2
    assert "built only where CMake finds the CUDA toolkit" in result.stderr


@needs_module
@pytest.mark.parametrize(
    ("library", "title"),
    [("libcuda", "NVIDIA's driver"), ("libnvrtc", "NVRTC"), ("libcublas", "cuBLAS")],
)
def test_a_missing_library_is_named(library, title, toolkit):
    spoil(toolkit, library)
    message = refusal(LD_LIBRARY_PATH=str(toolkit))
    assert f"{title} is missing" in message
    assert re.search(rf"folder of {library}\.so\.\d+ to LD_LIBRARY_PATH", message)


@needs_module
def test_nvrtcs_builtins_are_found_beside_it(toolkit, tmp_path_factory):
    """As when PyTorch has loaded NVRTC from a folder that the loader does not know."""
    nvrtc = min(toolkit.glob("libnvrtc.so.*"))
    private = tmp_path_factory.mktemp("private")
    for path in nvrtc, *toolkit.glob("libnvrtc-builtins.so.*"):
        (private / path.name).symlink_to(path.resolve())
    spoil(toolkit, "libnvrtc-builtins")
    assert "needs libnvrtc-builtins.so" in refusal(LD_LIBRARY_PATH=str(toolkit))
    message = refusal(LD_LIBRARY_PATH=str(toolkit), LD_PRELOAD=str(private / nvrtc.name))
    assert "is the toolkit's stub" in message


@needs_module
@pytest.mark.parametrize("missing", [None, "libcudnn", "libcudnn_graph"])
def test_every_function_is_found_and_cudnn_is_optional(missing, toolkit):
    if missing:
        spoil(toolkit, missing)
        # cuDNN also looks for its parts under their bare names.
        (toolkit / f"{missing}.so").touch()
    # This is said only once all libraries are open.
    assert "is the toolkit's stub" in refusal(LD_LIBRARY_PATH=str(toolkit))


@needs_module
def test_a_bad_setting_is_refused(toolkit):
    message = refusal(LD_LIBRARY_PATH=str(toolkit), FALTUNG_CUDNN="off")
    assert 'FALTUNG_CUDNN is "off", but must be 0 or 1' in message


@needs_module
def test_the_module_links_against_nothing_of_nvidias():
    assert not re.search(r"libcu|libnv", run("ldd", MODULE).stdout)
