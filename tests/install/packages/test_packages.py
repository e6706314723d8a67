"""The wheel and pip's build from source, each in a new environment outside the checkout.

`make install-test` builds the wheel and runs these.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import faltung as ft

ROOT = Path(__file__).parents[3]

CONVOLVE = """
import numpy as np
import faltung as ft
x = ft.input("x", (1, 1, 4))
f = ft.function([x], ft.conv(x, ft.constant(np.float32([[[1, -2]]]))), device="{}")
print(f([[[3, 1, -4, 2]]]).ravel().tolist())
"""
CONVOLVED = "[1.0, 9.0, -8.0]\n"

# Importing is not enough: each library must also work.
PEERS = """
import torch, onnx.parser, onnxruntime
model = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }')
onnx.checker.check_model(model)
x = torch.tensor([-1.0, 2.0])
session = onnxruntime.InferenceSession(model.SerializeToString())
assert session.run(None, {"x": x.numpy()})[0].tolist() == torch.relu(x).tolist() == [0, 2]
"""

UNDER_TORCH = """
import sys, torch
net, x = torch.nn.Conv2d(2, 3, 3), torch.randn(1, 2, 5, 5)
torch.testing.assert_close(torch.compile(net, backend="faltung")(x), net(x))
print(sys.modules["faltung.torch"].__file__)
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def pip_install(python, *arguments, **options):
    run(python, "-m", "pip", "install", "--quiet", *arguments, **options)


def prepare_user(folder, rng):
    shutil.copy(Path(__file__).with_name("user.py"), folder)
    for channel, name in enumerate(("red", "green", "blue")):
        (folder / "photos" / name).mkdir(parents=True)
        for i in range(12):
            pixels = rng.integers(0, 100, (24, 32, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(folder / "photos" / name / f"{i}.{('jpg', 'png')[i % 2]}")


@pytest.fixture(scope="module")
def wheel():
    tag = f"cp{sys.version_info.major}{sys.version_info.minor}"
    wheels = (ROOT / "dist").glob(f"faltung-{ft.__version__}-{tag}-*manylinux*.whl")
    return max(wheels, key=os.path.getmtime)


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """A folder with the wheel's files alone."""
    folder = tmp_path_factory.mktemp("installed")
    pip_install(sys.executable, "--no-deps", "--target", folder, wheel)
    return folder


def test_the_wheel_is_small(wheel, installed):
    assert wheel.stat().st_size < 8e6
    own = [file for file in (installed / "faltung").rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in own) < 10e6
    assert (installed / "faltung/lib/libfaltung.so").stat().st_size < 8e6


def test_the_wheel_has_the_notices_of_what_it_holds(installed):
    bundled = {file.name.partition("-")[0] for file in (installed / "faltung.libs").iterdir()}
    codecs = {"libgif", "libjpeg", "libpng16", "libwebp", "libwebpdemux"}
    assert bundled == {"libclblast", "libfmt", "libhwy", "libutf8proc"} | codecs

    notices = {file.stem: file.read_text() for file in installed.glob("*/licenses/third-party/*")}
    compiled_in = {"cli11", "dlpack", "nanobind", "nlohmann", "protozero", "random123", "robin-map"}
    for library in {
        "clblast",
        "fmt",
        "highway",
        "jpeg",
        "png",
        "gif",
        "webp",
        "stb",
        "utf8proc",
    } | compiled_in:
        assert any(library in name and "Copyright" in text for name, text in notices.items())
    assert "TERMS AND CONDITIONS" in notices["clblast"]


def test_mypy_finds_the_wheels_types(installed, tmp_path):
    program = "import faltung as ft; reveal_type(ft.nn.Linear(2, 3)(ft.input('x', (1, 2))))"
    environment = os.environ | {"PYTHONPATH": str(installed)}
    printed = run(sys.executable, "-m", "mypy", "-c", program, cwd=tmp_path, env=environment)
    assert "faltung._core.Expr" in printed


def test_the_wheel_runs_on_the_systems_opencl(installed):
    product = "print(ft.function([x], x[0].transpose() @ x[0], device='opencl')([[[1, 2, 3, 4]]]))"
    maps = "print(open('/proc/self/maps').read())"
    program = "\n".join([CONVOLVE.format("opencl"), product, maps])
    printed = run(sys.executable, "-c", program, env=os.environ | {"PYTHONPATH": str(installed)})
    assert printed.startswith(CONVOLVED + str(np.outer(*[np.float32([1, 2, 3, 4])] * 2)))
    assert f"{installed}/faltung.libs/libclblast" in printed


@pytest.mark.parametrize("first", ["faltung", "peers"])
def test_the_wheel_shares_a_process_with_onnx_onnxruntime_and_torch(installed, first):
    ours = CONVOLVE.format("cpu") + f"assert ft.__file__.startswith({str(installed)!r})\n"
    program = ours + PEERS + ours if first == "faltung" else PEERS + ours + PEERS + ours
    environment = os.environ | {"PYTHONPATH": str(installed)}
    assert run(os.environ["PEER_PYTHON"], "-c", program, env=environment) == CONVOLVED * 2


def check_torch_and_c(site, folder):
    environment = os.environ | {"PYTHONPATH": str(site)}
    assert run(
        Path(os.environ["PEER_PYTHON"]).absolute(), "-c", UNDER_TORCH, cwd=folder, env=environment
    ).startswith(str(site))
    libraries = site / "faltung/lib"
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(libraries / "pkgconfig"),
        "LD_LIBRARY_PATH": str(libraries),
    }
    flags = run("pkg-config", "--cflags", "--libs", "faltung", env=environment).split()
    run("gcc", "-std=c99", ROOT / "examples/run_model.c", *flags, "-o", folder / "run_model")
    x = ft.input("x", (2,))
    ft.save(folder / "halve.onnx", [x], [x / -2])
    assert run(folder / "run_model", folder / "halve.onnx", env=environment).endswith(
        ": -0.5 -0.5\n"
    )


def test_the_wheel_serves_torch_compile_and_c(installed, tmp_path):
    check_torch_and_c(installed, tmp_path)


def test_the_wheel_needs_only_python(wheel, tmp_path, rng):
    tool, tree = ROOT / "tools/minimal-debian", tmp_path / "debian"
    run(tool, "new", tree, "python3-venv")
    inside = (tool, "run", tree, "env", "--chdir=/root")
    packages = run(*inside, "dpkg-query", "--show", "--showformat=${Package} ").split()
    assert [name for name in packages if name.endswith("-dev")] == []

    shutil.copy(wheel, tree / "root")
    prepare_user(tree / "root", rng)
    run(*inside, "python3", "-m", "venv", "env")
    run(*inside, "env/bin/pip", "install", "--quiet", wheel.name)
    assert run(*inside, "env/bin/python", "user.py") == "done\n"

    for program, absent in [
        (CONVOLVE.format("opencl"), "libOpenCL.so"),
        ("import faltung; faltung.mpi_world()", "libmpi.so"),
    ]:
        command = [*inside, "env/bin/python", "-c", program]
        job = subprocess.run(command, capture_output=True, text=True, check=False)
        last = job.stderr.splitlines()[-1]
        assert "DeviceError" in last
        assert absent in last


def test_the_stable_abis_wheel(tmp_path, rng):
    (wheel,) = (ROOT / "dist").glob(f"faltung-{ft.__version__}-cp312-abi3-*.whl")
    assert wheel.stat().st_size < 8e6
    run(ROOT / "build/abi3/bin/python", "-m", "venv", tmp_path / "env")
    pip_install(tmp_path / "env/bin/python", wheel)
    prepare_user(tmp_path, rng)
    assert run(tmp_path / "env/bin/python", "user.py", cwd=tmp_path) == "done\n"


@pytest.mark.parametrize(
    "source",
    [f"git+{ROOT.as_uri()}", ROOT / f"dist/faltung-{ft.__version__}.tar.gz"],
    ids=["git", "sdist"],
)
def test_pip_builds_it(source, tmp_path, rng):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    # With these, pip's copy of the sources has the relative paths that ccache knows.
    cached = {"TMPDIR": tmp_path, "CCACHE_BASEDIR": tmp_path, "SKBUILD_BUILD_DIR": "build/pip"}
    pip_install(python, source, cwd=tmp_path, env=os.environ | cached)
    prepare_user(tmp_path, rng)
    assert run(python, "user.py", cwd=tmp_path) == "done\n"
    check_torch_and_c(next(tmp_path.glob("env/lib/*/site-packages")), tmp_path)
