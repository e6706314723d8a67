"""What a new user does, from Python and with the command, in a folder that holds `photos`.

It needs only NumPy, so that it runs where nothing else is installed.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import faltung as ft
from faltung import nn


def faltung(*arguments):
    command = [Path(sys.executable).with_name("faltung"), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


assert Path(ft.__file__).is_relative_to(sys.prefix)

rng = ft.Random(0)
net = nn.Sequential(
    nn.Conv(3, 8, 3, rng=rng), ft.relu, lambda x: ft.mean(x, axis=(2, 3)), nn.Linear(8, 2, rng=rng)
)
x, t = ft.input("x", ("n", 3, 16, 16)), ft.input("t", ("n",), "int64")
loss = ft.mean(ft.cross_entropy(net(x, training=True), t))
step = ft.function([x, t], loss, updates=ft.optim.Adam(net.parameters, lr=0.02).updates(loss))

# The brightest channel gives the class.
labels = np.arange(16) % 2
images = np.random.default_rng(0).standard_normal((16, 3, 16, 16), np.float32)
images[np.arange(16), labels] += 1
losses = [step(images, labels) for _ in range(40)]
assert losses[-1] < losses[0] / 10
assert step.verify(images, labels).ok

ft.save("net.onnx", [x], [net(x)])
np.save("images.npy", images)
faltung("run", "net.onnx", "images.npy", "-o", "out")
(logits,) = Path("out").iterdir()
assert (np.load(logits).argmax(1) == labels).all()
faltung("verify", "net.onnx", "images.npy", "--grad")

program = """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("net.onnx")
np.save("logits.npy", session.run(None, {"x": np.load("images.npy")})[0])
"""
subprocess.run([sys.executable, "-m", "faltung.onnxruntime", "-c", program], check=True)
assert (np.load("logits.npy").argmax(1) == labels).all()

faltung("train", "net.onnx", "--data", "photos", "-o", "tuned.onnx", "--lr", "0.02")
for photo in ("photos/red/0.jpg", "photos/green/1.png"):
    assert Path(photo).parent.name in faltung("run", "tuned.onnx", photo, "--top", "1")
faltung("verify", "tuned.onnx")
print("done")
