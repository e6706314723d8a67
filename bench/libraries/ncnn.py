"""ncnn, converted from TorchScript by pnnx."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import ncnn
import numpy as np

from ..models import Model, cached
from ..timing import Array, Run


def convert(model: Model, folder: Path) -> None:
    shape = ",".join(map(str, (1, *model.input().shape[1:])))
    # pnnx writes beside its input.
    source = folder / "model.pt"
    source.symlink_to(model.torchscript)
    command = [sys.executable, "-c", "import pnnx; pnnx.pnnx()", source.name]
    subprocess.run([*command, f"inputshape=[{shape}]", "fp16=0"], cwd=folder, check=True)
    for path in set(folder.iterdir()) - set(folder.glob("*.ncnn.*")):
        path.unlink()


def inference(model: Model, threads: int, mode: str) -> Run:
    folder = cached(model.folder / f"pnnx-{version('pnnx')}", lambda to: convert(model, to))
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_winograd_convolution = net.opt.use_packing_layout = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = net.opt.use_vulkan_compute = False
    if net.load_param(f"{folder}/model.ncnn.param") or net.load_model(f"{folder}/model.ncnn.bin"):
        raise RuntimeError("cannot load what pnnx converted")

    def run_sample(sample: Array) -> Array:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(sample).clone())
            status, result = extractor.extract("out0")
        if status != 0:
            raise RuntimeError(f"extract returned {status}")
        return np.array(result)

    x = model.input()
    return lambda: np.stack([run_sample(sample) for sample in x])
