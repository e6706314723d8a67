"""What Faltung costs besides arithmetic: its import, a call from Python, and compilation."""

import subprocess
import sys
import time
import timeit

import numpy as np

import faltung as ft

from .report import Results, milliseconds, table
from .timing import Array, Settings, check

CALLS, BATCHES = 2000, 200
DEPTHS = (5, 50, 500, 5000)
PROCESSES = 30

IMPORTS = """
from time import perf_counter
start = perf_counter()
import numpy
between = perf_counter()
import faltung
print(between - start, perf_counter() - between)
"""


def time_import(settings: Settings, names: list[str]) -> Results:
    command = [sys.executable, "-c", IMPORTS]
    seconds = np.array([subprocess.check_output(command).split() for _ in range(PROCESSES)], float)
    results: Results = {}
    for name, times in zip(("numpy", "faltung"), seconds.T * 1e3, strict=True):
        low, median, high = np.percentile(times, [10, 50, 90])
        results[name] = {"ms": median, "low": low, "high": high, "calls": PROCESSES}
    rows = [[f"`import {name}`", milliseconds(time, spread=True)] for name, time in results.items()]
    table(["In turn, in a new process", "ms"], rows)
    return results


def time_calls(settings: Settings, names: list[str]) -> Results:
    a, b = np.random.default_rng(0).standard_normal((2, 4), dtype=np.float32)
    x, y, w = ft.input("x", ("n",)), ft.input("y", ("n",)), ft.parameter(b)
    cases: dict[str, tuple[ft.Function, tuple[Array, ...], Array]] = {
        "2 * x + 1": (ft.function([x], 2 * x + 1), (a,), 2 * a + 1),
        "x * y": (ft.function([x, y], x * y), (a, b), a * b),
        "sum(x * parameter)": (ft.function([x], ft.sum(x * w)), (a,), np.sum(a * b)),
    }
    results: Results = {}
    for name, (f, arguments, expected) in cases.items():
        check(name, f(*arguments), expected)
        timer = timeit.Timer("f(*arguments)", globals={"f": f, "arguments": arguments})
        times = np.array(timer.repeat(BATCHES, CALLS)) / CALLS * 1e6
        low, median, high = np.percentile(times, [10, 50, 90])
        results[name] = {"us": median, "low": low, "high": high}
    rows = [
        [f"`{name}`", "{us:.2f} ({low:.2f} to {high:.2f})".format(**result)]
        for name, result in results.items()
    ]
    table(["A call on 4 floats", "µs"], rows)
    return results


def chain(x: ft.Expr, w: ft.Expr, layers: int) -> ft.Expr:
    """1-D convolutions that share a filter, written in the roundabout way that tests rewrites."""
    y = ft.conv(x, w, flip=True)
    for _ in range(layers - 1):
        y = ft.conv(y[:, :, None], w[:, :, None], padding="full", flip=True)[:, :, 0, 1:9]
    return y


def compile_chain(layers: int) -> tuple[float, float, int]:
    """The CPU seconds to build the graph and to compile it, and the number of steps."""
    # This filter neither overflows nor vanishes in 5,000 layers.
    signal, taps = np.arange(1, 11, dtype=np.float32), np.array([0.001, 0.998, 0.001], np.float32)
    arguments = signal.reshape(1, 1, 10), taps.reshape(1, 1, 3)
    start = time.process_time()
    x, w = ft.input("x", (1, 1, 10)), ft.input("w", (1, 1, 3))
    y = chain(x, w, layers)
    outputs = [y, *ft.grad(ft.sum(y), [x, w])]
    built = time.process_time()
    f = ft.function([x, w], outputs, threads=1)
    f(*arguments)  # the first call compiles
    compiled = time.process_time()

    expected = np.convolve(signal.astype(np.float64), taps, "valid")
    for _ in range(layers - 1):
        expected = np.convolve(expected, taps, "same")
    check(f"a chain of {layers}", f(*arguments)[0][0, 0], expected)
    return built - start, compiled - built, len(f.steps(*arguments))


def time_compilation(settings: Settings, names: list[str]) -> Results:
    results: Results = {}
    rows = []
    for layers in DEPTHS:
        build, compile_, steps = np.median([compile_chain(layers) for _ in range(3)], axis=0)
        results[str(layers)] = {"steps": steps, "build_s": build, "compile_s": compile_}
        times = f"{build * 1e3:.1f}", f"{compile_ * 1e3:.1f}"
        rows.append([layers, int(steps), *times, f"{(build + compile_) / layers * 1e6:.0f}"])
    print("A chain of convolutions with its gradient: CPU time, the median of three.\n")
    table(["Layers", "Steps", "Build, ms", "Compile, ms", "µs per layer"], rows)
    return results
