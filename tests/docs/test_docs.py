"""The code and the commands of the pages run, and print what their comments say."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import numpy_helper, parser
from PIL import Image

import faltung as ft

ROOT = Path(__file__).parents[2]

# Has ResNet-18's input and output, without its download.
STAND_IN = """
<ir_version: 8, opset_import: ["": 17]>
classifier (float[1,3,224,224] x) => (float[1,1000] y) {
    c = Conv <strides = [32, 32]> (x, w)
    p = GlobalAveragePool (c)
    f = Flatten (p)
    y = Gemm (f, fc)
}
"""


def blocks(page, language):
    text = (ROOT / page).read_text()
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def check_prints(code):
    # The mark tells the lines that a comment promises from the others.
    promise = re.compile(r"^print\((.*)\)  # (.*)$", re.MULTILINE)
    printed = run(sys.executable, "-c", promise.sub(r"print('=>', \1)", code))
    promised = [text for _, text in promise.findall(code)]
    assert promised
    assert re.findall(r"^=> (.*)$", printed, re.MULTILINE) == promised


@pytest.fixture(autouse=True)
def folder_with_photos(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    for name in ["cat", *(f"photos/{kind}/{i}" for kind in ("cats", "dogs") for i in range(2))]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (300, 451, 3), np.uint8)).save(f"{name}.png")


def run_as_in_the_checkout(lines):
    """Only activating the environment can put the command on this PATH."""
    for name in ("build", ".venv"):
        Path(name).symlink_to(ROOT / name)
    script = "\n".join([f'make() {{ command make -C "{ROOT}" "$@"; }}', *lines])
    return run("bash", "-ec", script, env=os.environ | {"PATH": "/usr/bin:/bin"})


def readme_commands():
    """Those before `make demo-photo`, and the rest. `make test` is what runs this."""
    lines = [line.partition("#")[0].strip() for line in blocks("README.md", "sh").splitlines()]
    lines.remove("make test")
    first = lines.index("make demo-photo")
    return lines[:first], lines[first:]


def test_the_readmes_first_commands():
    printed = run_as_in_the_checkout([*readme_commands()[0], "faltung --version"])
    assert float(re.findall(r"accuracy ([\d.]+)%", printed)[-1]) > 90


def test_the_demos_model_keeps_its_accuracy_in_8_bits():
    read = runpy.run_path(ROOT / "examples/fashion_mnist.py")["read"]
    data = Path("/usr/share/datasets/fashion-mnist")
    if not (path := ROOT / "build/demo/fashion.onnx").exists():
        run("make", "-C", ROOT, "demo")
    original, (images, labels) = ft.load(path), read(data, "t10k")
    quantized = original.quantize(read(data, "train")[0][:128])
    before, after = (
        np.mean(
            [f(batch)[0].argmax(axis=1) for batch in np.split(images, 100)]
            == labels.reshape(100, -1)
        )
        for f in (original.compile(), quantized.compile())
    )
    print(f"float32 {before:.2%}, int8 {after:.2%}")
    assert before - after <= 0.002
    assert quantized.quantize_report.share_in_8_bits == 1


def test_the_readmes_commands_on_a_pretrained_model():
    try:
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        hf_hub_download("microsoft/resnet-50", "config.json")
    except OSError as error:
        pytest.skip(f"the model cannot be fetched: {error}")
    first, rest = readme_commands()
    printed = run_as_in_the_checkout([first[-1], *rest])
    assert "tabby" in printed
    assert "saved mine.onnx" in printed


def test_the_readmes_python():
    loss, report = run(sys.executable, "-c", blocks("README.md", "python")).split("\n", 1)
    assert 0 < float(loss) < 10
    assert report.startswith("ok")


def test_the_tutorials_commands_and_python(rng):
    model = parser.parse_model(STAND_IN)
    for name, shape in [("w", (8, 3, 3, 3)), ("fc", (8, 1000))]:
        weights = rng.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.save(model, "resnet18.onnx")
    assert "dogs" in run("bash", "-ec", blocks("docs/tutorial.md", "sh")).split("saved")[1]
    check_prints(blocks("docs/tutorial.md", "python"))


def test_the_tutorials_cpp():
    code, library = blocks("docs/tutorial.md", "cpp"), ROOT / "build/dev/bin"
    Path("main.cc").write_text(code)
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}"]
    run("c++", *flags, "main.cc", f"-L{library}", f"-Wl,-rpath,{library}", "-lfaltung")
    assert run("./a.out").splitlines() == re.findall(r"; +// (.*)", code)


def test_the_training_pages_python():
    check = "assert (predict(images).argmax(1) == labels).all(); print(first_epoch)"
    assert run(sys.executable, "-c", blocks("docs/training.md", "python") + check) == "20\n"


def test_the_devices_pages_python():
    check_prints(blocks("docs/devices.md", "python"))
