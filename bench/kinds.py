"""Where each deployed network's time goes, by kind of step, against that kind's limit."""

from collections import defaultdict
from functools import partial

import numpy as np

import faltung as ft

from . import exports
from .deployed_networks import DEPLOYED, TUNED_ON
from .machine import peak_gflops
from .report import Results, progress, table
from .timing import Settings, turn

PRODUCTS = ["Direct convolution", "Winograd, FFT", "Matrix product", "Attention"]
STREAMING = ["Depthwise, pool", "Norm, softmax", "Elementwise", "Resize, copy"]
KIND_OF_OP = {
    "matmul": "Matrix product",
    "attention": "Attention",
    "elementwise": "Elementwise",
    **dict.fromkeys(["max_pool", "sum_pool"], "Depthwise, pool"),
    **dict.fromkeys(["layer_norm", "moments", "softmax", "sum", "max"], "Norm, softmax"),
}


def kind_of(step: ft.Step) -> str:
    if not step.op.startswith("conv"):
        return KIND_OF_OP.get(step.op, "Resize, copy")
    if step.algorithm != "direct":
        return "Winograd, FFT"
    return "Depthwise, pool" if step.detail.startswith("depthwise") else "Direct convolution"


def bytes_per_second(threads: int) -> float:
    """What NumPy reads and writes in copying an array that overflows L2, times the threads."""
    source, target = np.ones(1 << 20, np.float32), np.ones(1 << 20, np.float32)
    copy = partial(np.positive, source, out=target)
    return threads * 2 * source.nbytes / min(turn(copy, 0.2))


def run(settings: Settings, names: list[str]) -> Results:
    flops_limit, bytes_limit = (
        1e9 * peak_gflops(settings.threads),
        bytes_per_second(settings.threads),
    )
    results: Results = {}
    rows = []
    for name in names or TUNED_ON:
        progress(name)
        model = exports.as_deployed(name)
        profile = ft.load(model.onnx).compile(threads=settings.threads).profile(model.input())
        taken: dict[str, float] = defaultdict(float)
        least: dict[str, float] = defaultdict(float)
        for entry in profile.steps:
            step, kind = entry.step, kind_of(entry.step)
            taken[kind] += entry.seconds
            least[kind] += (
                step.flops / flops_limit if kind in PRODUCTS else step.traffic / bytes_limit
            )
        results[name] = {"seconds": taken, "at_the_limit": least}
        cells = [
            f"{taken[kind] * 1e3:.1f} ({least[kind] / taken[kind]:.0%})" if taken[kind] else ""
            for kind in PRODUCTS + STREAMING
        ]
        rows.append([DEPLOYED[name].title, *cells])
    limits = f"{flops_limit / 1e9:.0f} GFLOP/s or {bytes_limit / 1e9:.0f} GB/s"
    table([f"ms (share of {limits})", *PRODUCTS, *STREAMING], rows)
    return results
