"""Times a ResNet beside PyTorch's eager mode at equal precision, once their results agree.

Inputs and results stay on the device, and each call is waited for. PyTorch runs in both layouts,
with cuDNN's engines chosen by timing, and its faster one counts. Beside a device that PyTorch does
not have, it runs on the CPU.
"""

import argparse
import copy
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
import torchvision

RATE, MOMENTUM = 1e-2, 0.9
ROUNDS, WARM_UP = 5, 8
LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
# By math mode: float32 on both sides, and TF32 on both.
TOLERANCES = {"default": 1e-4, "fast": 1e-2}
Run = Callable[[], Any]


def seeded(name: str) -> Any:
    torch.manual_seed(0)
    module = getattr(torchvision.models, name)().eval()
    # With residual branches at full strength, a step would magnify rounding beyond any comparison.
    for block in module.modules():
        if hasattr(block, "downsample"):
            torch.nn.init.constant_(getattr(block, "bn3", block.bn2).weight, 0.1)
    return module


def export(module: Any, x: Any, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # These flags keep batch norm.
        torch.onnx.export(
            module,
            (x[:1],),
            path,
            dynamo=False,
            do_constant_folding=False,
            input_names=["x"],
            dynamic_axes={"x": {0: "n"}},
        )


def ours(path: Path, x: Any, labels: Any, device: str, math: str) -> tuple[Run, str]:
    """Inference, or with labels a training step; and the algorithms of its convolutions."""
    # Exporting needs no binding.
    import faltung as ft

    model = ft.load(path)
    arguments = [ft.Tensor(x.numpy()).to(device)]
    if labels is None:
        function = model.compile(device=device, math=math, keep_on_device=True)
    else:
        inputs = [ft.input("x", tuple(x.shape)), ft.input("t", tuple(labels.shape), "int64")]
        loss = ft.mean(ft.cross_entropy(model(inputs[0], training=True)[0], inputs[1]))
        updates = ft.optim.SGD(model.parameters, RATE, momentum=MOMENTUM).updates(loss)
        function = ft.function(
            inputs, [loss], updates=updates, device=device, math=math, keep_on_device=True
        )
        arguments.append(ft.Tensor(labels.numpy()).to(device))
    used = Counter(s.algorithm for s in function.steps(*arguments) if s.op.startswith("conv"))
    return lambda: function(*arguments)[0], ", ".join(f"{n} {name}" for name, n in used.items())


def theirs(module: Any, x: Any, labels: Any, device: str, layout: Any) -> Run:
    module = copy.deepcopy(module).to(device, memory_format=layout).train(labels is not None)
    x = x.to(device, memory_format=layout)
    labels = None if labels is None else labels.to(device)
    optimizer = torch.optim.SGD(module.parameters(), RATE, momentum=MOMENTUM)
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

    return infer if labels is None else step


def check(runs: dict[str, Run], tolerance: float) -> float:
    """The largest error over two calls. A second loss depends on the first step's update."""
    results = {
        name: np.stack([run().to("cpu").numpy() for _ in "12"]) for name, run in runs.items()
    }
    expected = results["contiguous"]
    errors = {
        n: np.linalg.norm(r - expected) / np.linalg.norm(expected) for n, r in results.items()
    }
    for name, error in errors.items():
        if not error <= tolerance:
            sys.exit(f"{name} differs from PyTorch by {error:.1e}, so nothing was timed")
    return float(errors["Faltung"])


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


def contest(module: Any, path: Path, batch: int | None, math: str, args: Any) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = math == "fast"
    x = torch.randn(batch or 1, 3, args.size, args.size)
    labels = torch.randint(1000, (batch,)) if batch else None
    peer_device = args.device if args.device.startswith("cuda") else "cpu"
    run, algorithms = ours(path, x, labels, args.device, math)
    runs = {name: theirs(module, x, labels, peer_device, each) for name, each in LAYOUTS.items()}
    runs["Faltung"] = run
    error = check(runs, TOLERANCES[math])
    times = race(runs, args.seconds)

    medians = {name: statistics.median(each) for name, each in times.items()}
    ratio = min(medians[name] for name in LAYOUTS) / medians["Faltung"]
    task = f"training step at batch {batch}" if batch else "inference at batch 1"
    print(f"\n{args.network}, {task}, math={math}: {ratio:.2f}x PyTorch on {peer_device}")
    print(f"  differs by {error:.0e}; convolutions: {algorithms}")
    for name, each in times.items():
        low, high = np.percentile(each, [10, 90])
        title = f"PyTorch, {name}" if name in LAYOUTS else name
        print(f"  {title:<23} {medians[name]:8.2f} ms ({low:.2f} to {high:.2f})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--network", default="resnet50", choices=["resnet18", "resnet50"])
    parser.add_argument("--size", type=int, default=224, help="of the images")
    parser.add_argument("--batch", type=int, default=64, help="of the training step")
    parser.add_argument("--math", nargs="+", default=list(TOLERANCES), choices=TOLERANCES)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each contestant's turn")
    parser.add_argument("--export", type=Path, help="only write a ResNet-18 for 64x64 images")
    args = parser.parse_args()
    if args.export:
        export(seeded("resnet18"), torch.zeros(1, 3, 64, 64), args.export)
        return

    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__}; medians, with 10% to 90% of the calls")
    module = seeded(args.network)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "network.onnx"
        export(module, torch.zeros(1, 3, args.size, args.size), path)
        for math in args.math:
            for batch in None, args.batch:
                contest(module, path, batch, math, args)


if __name__ == "__main__":
    main()
