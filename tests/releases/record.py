"""Records a release: the files that it writes, its results on them, and its public surface.

    python tests/releases/record.py NAME

The release's package must be importable, and its `faltung` on PATH. The new folder is
tests/releases/NAME, and it never changes afterwards.
"""

import argparse
import fcntl
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import surface
from cpp_uses import cpp_lines
from onnx import numpy_helper, parser
from PIL import Image
from programs import OPTIMIZERS, TRAIN, Network, Trainer, classify, describe_model, faltung, signed

import faltung as ft

HERE = Path(__file__).resolve().parent
METADATA = {"step": "3", "note": "größer,\nin two lines"}
PRETRAINED = """
    <ir_version: 8, opset_import: ["": 17]>
    tiny (float[n,3,8,8] x) => (float[n,5] y) {
        c = Conv (x, w)
        b = BatchNormalization (c, scale, shift, mean, var)
        a = Tanh (b)
        ratio = Constant <value = float {0.25}> ()
        d = Dropout (a, ratio)
        p = GlobalAveragePool (d)
        f = Flatten (p)
        y = Gemm <transB = 1> (f, fc, bias)
    }"""


def record_checkpoint(optimizer, batches):
    network = Network(seed=1)
    trainer = Trainer(network, optimizer)
    trainer.losses(batches, 0, 3)
    ft.save_checkpoint(f"{optimizer}.safetensors", trainer.functions, METADATA)
    return {
        "metadata": METADATA,
        "network": network.digests(),
        "state": trainer.digests(),
        "prediction": network.predictor()(batches[0])[0].ravel().tolist(),
        "losses": trainer.losses(batches, 3, 8),
    }


def save_pretrained(rng):
    model = parser.parse_model(PRETRAINED)
    shapes = {"w": (4, 3, 3, 3), "fc": (5, 4), "bias": 5, "scale": 4, "shift": 4, "mean": 4}
    weights = {name: 0.3 * signed(rng, shape) for name, shape in shapes.items()}
    weights["var"] = np.exp(signed(rng, 4))
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, "pretrained.onnx")


def save_picture(path, colour, rng):
    pixels = rng.integers(0, 140, (10, 13, 3), np.uint8)
    pixels[..., colour] += 100
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def interrupt_training(opening):
    """Its output has room for the opening lines alone, so it waits after the first checkpoint."""
    read, write = os.pipe()
    os.write(write, bytes(fcntl.fcntl(write, fcntl.F_SETPIPE_SZ, 1) - len(opening.encode())))
    with subprocess.Popen(["faltung", *TRAIN.split()], stdout=write) as process:
        while process.poll() is None and not Path("out.onnx.checkpoint").exists():
            time.sleep(0.01)
        process.kill()
    os.close(read)
    os.close(write)
    assert Path("out.onnx.checkpoint").exists()


def record_training(rng):
    save_pretrained(rng)
    save_picture("picture.png", 1, rng)
    for colour, label in enumerate(["red", "grün", "sky blue"]):
        for i in range(4):
            save_picture(f"data/{label}/{i}.png", colour, rng)
    opening = faltung(TRAIN).partition("epoch 1/")[0]
    epochs = json.loads(faltung(f"{TRAIN} --json"))["epochs"]
    Path("out.onnx").rename("trained.onnx")
    interrupt_training(opening)
    return {"epochs": epochs, "picture": classify("trained.onnx", ".")}


def record_models(rng, batch):
    network = Network(seed=2)
    for statistic in network.norm.running_mean, network.norm.running_var:
        statistic.value = statistic.value + 0.2 * signed(rng, 3)
    ft.save("exported.onnx", [network.x], [network.layers(network.x)], metadata=METADATA)
    model = ft.load("exported.onnx").with_head(96, seed=3)
    model.save("saved.onnx", metadata={"more": "text"})
    model.save("external.onnx", external_data=True)
    arguments = dict.fromkeys(["exported.onnx", "saved.onnx", "external.onnx"], "batch.npy")
    arguments["trained.onnx"] = "pixels.npy"
    np.save("batch.npy", batch[:1])
    np.save("pixels.npy", signed(rng, (1, 3, 8, 8)))
    return {
        name: {
            "stored": describe_model(name),
            "argument": file,
            "output": ft.load(name).compile()(np.load(file))[0].ravel().tolist(),
        }
        for name, file in arguments.items()
    }


def record(include):
    rng = np.random.default_rng(0)
    batches = signed(rng, (8, 4, 2, 4, 4))
    np.save("batches.npy", batches)
    results = {
        "checkpoints": {name: record_checkpoint(name, batches) for name in OPTIMIZERS},
        "training": record_training(rng),
        "models": record_models(rng, batches[0]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        keys = surface.json_lines(shutil.copytree(".", Path(scratch) / "copy"))
    files = {
        "python.txt": surface.python_lines(),
        "flags.txt": surface.flag_lines(),
        "json.txt": keys,
        "cpp.txt": cpp_lines(include),
        "results.json": [json.dumps(results, indent=1)],
    }
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options.add_argument("name", help="the release's version or commit")
    options.add_argument("--include", type=Path, default=HERE.parents[1] / "include")
    args = options.parse_args()
    include = args.include.resolve()
    (HERE / args.name).mkdir()
    os.chdir(HERE / args.name)
    record(include)
