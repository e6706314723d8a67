"""Times networks beside PyTorch's eager mode at equal precision, once their results agree.

Inputs and results stay on the device, and each call is waited for. PyTorch runs in both layouts,
with cuDNN's engines chosen by timing, and its faster one counts. Beside a device that PyTorch does
not have, it runs on the CPU.
"""

import argparse
import copy
import dataclasses
import statistics
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.networks import DEFAULT, NETWORKS, Network, without_dropout

RATE, MOMENTUM = 1e-3, 0.9
ROUNDS, WARM_UP = 3, 6
# Batches that fill a large GPU. The classifiers have 64.
BATCHES = {"unet2d": 8, "unet3d": 2}
# By math mode: float32 on both sides, and TF32 on both.
TOLERANCES = {"default": 1e-4, "fast": 1e-2}
LAYOUTS = ["contiguous", "channels-last"]
Run = Callable[[], Any]


def export(module: Any, shape: tuple[int, ...], path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # These flags keep batch norm.
        torch.onnx.export(
            module,
            (torch.zeros(1, *shape),),
            path,
            dynamo=False,
            do_constant_folding=False,
            opset_version=17,
            input_names=["x"],
            dynamic_axes={"x": {0: "n"}},
        )


def ours(path: Path, x: Any, labels: Any, device: str, math: Any) -> tuple[Run, str]:
    """Inference, or with labels a training step; and the algorithms of its convolutions."""
    # Exporting needs no binding.
    import faltung as ft

    model = ft.load(path)
    arguments = [ft.Tensor(x.numpy()).to(device)]
    if labels is None:
        function = model.compile(device=device, math=math, keep_on_device=True)
    else:
        inputs = [ft.input("x", tuple(x.shape)), ft.input("t", tuple(labels.shape), "int64")]
        with warnings.catch_warnings():
            # ConvNeXt and VGG have no batch norm, so `training` changes nothing in them.
            warnings.simplefilter("ignore")
            (logits,) = model(inputs[0], training=True)
        loss = ft.mean(ft.cross_entropy(logits, inputs[1]))
        updates = ft.optim.SGD(model.parameters, RATE, momentum=MOMENTUM).updates(loss)
        function = ft.function(
            inputs, [loss], updates=updates, device=device, math=math, keep_on_device=True
        )
        arguments.append(ft.Tensor(labels.numpy()).to(device))
    used = Counter(s.algorithm for s in function.steps(*arguments) if s.op.startswith("conv"))
    return lambda: function(*arguments)[0], ", ".join(f"{n} {name}" for name, n in used.items())


def theirs(module: Any, x: Any, labels: Any, device: str, layout: str) -> Run:
    channels_last = torch.channels_last_3d if x.ndim == 5 else torch.channels_last
    order = torch.contiguous_format if layout == "contiguous" else channels_last
    module = copy.deepcopy(module).to(device, memory_format=order)
    x = x.to(device, memory_format=order)
    wait = partial(torch.cuda.synchronize, device) if device != "cpu" else lambda: None

    def infer() -> Any:
        with torch.inference_mode():
            result = module(x)
        wait()
        return result

    def step() -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(x), labels)
        loss.backward()
        optimizer.step()
        wait()
        return loss.detach()

    if labels is None:
        return infer
    labels = labels.to(device)
    optimizer = torch.optim.SGD(without_dropout(module).parameters(), RATE, momentum=MOMENTUM)
    return step


def errors_of(runs: dict[str, Run]) -> dict[str, float]:
    """Over two calls, against PyTorch's. A second loss depends on the first step's update."""
    results = {
        name: np.stack([run().to("cpu").numpy() for _ in "12"]) for name, run in runs.items()
    }
    expected = results[LAYOUTS[0]]
    size = np.linalg.norm(expected)
    return {name: float(np.linalg.norm(r - expected) / size) for name, r in results.items()}


def race(runs: dict[str, Run], seconds: float) -> dict[str, list[float]]:
    """Milliseconds for each call, with the contestants taken in turn."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for run in list(runs.values()) * WARM_UP:
        run()
    for name, run in list(runs.items()) * ROUNDS:
        time.sleep(0.05)  # for a CPU's workers to stop spinning
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            run()
            times[name].append(1e3 * (time.perf_counter() - start))
    return times


def contest(title: str, module: Any, path: Path, x: Any, labels: Any, math: str, args: Any) -> bool:
    """Prints the times, or that the results differ."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = math == "fast"
    peer_device = args.device if args.device.startswith("cuda") else "cpu"
    run, algorithms = ours(path, x, labels, args.device, math)
    runs = {layout: theirs(module, x, labels, peer_device, layout) for layout in LAYOUTS}
    runs["Faltung"] = run
    task = "inference" if labels is None else "training step"
    print(f"\n{title}, {task} at batch {len(x)}, math={math}: ", end="")
    errors = errors_of(runs)
    if not errors["Faltung"] <= TOLERANCES[math]:
        print(f"not timed, as the results differ: {errors}", flush=True)
        return False

    times = race(runs, args.seconds)
    medians = {name: statistics.median(each) for name, each in times.items()}
    ratio = min(medians[name] for name in LAYOUTS) / medians["Faltung"]
    print(f"{ratio:.2f}x PyTorch on {peer_device}")
    print(f"  differs by {errors['Faltung']:.0e}; convolutions: {algorithms}")
    for name, each in times.items():
        low, high = np.percentile(each, [10, 90])
        who = f"PyTorch, {name}" if name in LAYOUTS else name
        print(f"  {who:<23} {medians[name]:8.2f} ms ({low:.2f} to {high:.2f})", flush=True)
    return True


def contests(name: str, network: Network, path: Path, args: Any) -> bool:
    module = network.seeded()
    export(module, network.shape, path)
    image = torch.randn(1, *network.shape)
    with torch.no_grad():
        _, classes, *positions = module(image).shape
    batch = args.batch or BATCHES.get(name, 64)
    training = torch.randn(batch, *network.shape), torch.randint(classes, (batch, *positions))
    agreed = [
        contest(network.title, module, path, x, labels, math, args)
        for math in args.math
        for x, labels in [(image, None), training]
    ]
    return all(agreed)


def resized(network: Network, side: int | None) -> Network:
    """The network for images of this side, or for cubes of a quarter of it."""
    # PyTorch cannot export VGG's adaptive pooling at other sizes.
    if side is None or network is NETWORKS["vgg16"]:
        return network
    channels, *sides = network.shape
    side = side // 4 if len(sides) == 3 else side
    return dataclasses.replace(network, shape=(channels, *[side] * len(sides)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--network", nargs="+", default=DEFAULT, choices=DEFAULT)
    parser.add_argument("--size", type=int, help="of the images, instead of each network's own")
    parser.add_argument("--batch", type=int, help="of the training step")
    parser.add_argument("--math", nargs="+", default=list(TOLERANCES), choices=TOLERANCES)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each contestant's turn")
    parser.add_argument("--export", type=Path, help="only write the first network, for 64x64")
    args = parser.parse_args()
    if args.export:
        network = resized(NETWORKS[args.network[0]], args.size or 64)
        export(network.seeded(), network.shape, args.export)
        return 0

    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__}; medians, with 10% to 90% of the calls")
    agreed = []
    with tempfile.TemporaryDirectory() as folder:
        for name in args.network:
            network = resized(NETWORKS[name], args.size)
            agreed.append(contests(name, network, Path(folder) / f"{name}.onnx", args))
            torch.cuda.empty_cache()
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
