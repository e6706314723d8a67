"""What new and large input sizes cost."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import faltung as ft

from . import exports
from .contest import Entry
from .libraries import FALTUNG, ONNX_RUNTIME
from .report import Record, Results, number, table, times
from .timing import Array, Settings, check, timed
from .worker import Guest, Worker

WIDTHS = 100
HEADS, DEPTH, LENGTHS = 6, 64, (1500, 15000)


def new_widths(settings: Settings, _names: list[str]) -> Results:
    """The text recogniser on lines of widths from 100 to 1,000, each of which it sees once."""
    model = exports.as_deployed("text_recogniser")
    page = np.tile(model.input()[:1], 4)
    widths = np.random.default_rng(0).choice(np.arange(100, 1000), WIDTHS + 1, replace=False)
    case = model, [page[..., :width].copy() for width in widths]
    with Worker(FALTUNG) as ours, Worker(ONNX_RUNTIME) as theirs:
        entries = [Entry(worker, "new widths") for worker in (ours, theirs)]
        for entry in entries:
            entry.worker.call(Guest.enter, "sequence", case, settings.threads, entry.mode)
            # The first call also reads and packs the weights.
            entry.worker.call(Guest.result, entry.mode)
        for width in widths[1:]:
            answers = [entry.worker.call(Guest.result, entry.mode) for entry in entries]
            check(f"the result at width {width}", answers[0][0], answers[1][0])
            for entry, (_, seconds) in zip(entries, answers, strict=True):
                entry.seconds.append(seconds)
    totals = [1e3 * sum(entry.seconds) for entry in entries]
    table(
        [f"{WIDTHS} new widths", "Faltung, ms", "ONNX Runtime, ms", "Ratio"],
        [["Text recogniser", *map(number, totals), times(totals[1] / totals[0])]],
    )
    return {"text_recogniser": {"entries": [entry.record() for entry in entries], "ms": totals}}


def latencies(function: ft.Function, known: Array, new: list[Array]) -> Record:
    """Of calls at a known size, alone and while another thread compiles the new ones."""
    call = partial(function, known)
    alone, beside = [timed(call) for _ in range(100)][1:], []
    with ThreadPoolExecutor() as pool:
        start = time.perf_counter()
        compiling = pool.submit(lambda: [function.memory(each) for each in new])
        while not compiling.done():
            beside.append(timed(call))
        compiling.result()
    return {
        "compiling one size": 1e3 * (time.perf_counter() - start) / len(new),
        "a call alone": 1e3 * float(np.median(alone)),
        "a call meanwhile": 1e3 * float(np.median(beside)),
        "the slowest meanwhile": 1e3 * max(beside),
    }


def stalls(_settings: Settings, _names: list[str]) -> Results:
    """Each of the two threads has one core."""
    recogniser = exports.as_deployed("text_recogniser")
    page = np.tile(recogniser.input()[:1], 4)
    lines = [page[..., :width].copy() for width in range(32, 1000, 8)]
    weight = ft.parameter(np.eye(8, dtype=np.float32))

    def unrolled(inputs: list[ft.Expr]) -> list[ft.Expr]:
        (steps,) = inputs
        state = steps[0]
        for i in range(len(steps)):
            state = ft.tanh(state @ weight + steps[i])
        return [state]

    recurrent = ft.function_per_shape([ft.input("steps", (None, 8))], unrolled, threads=1)
    short, long = (np.ones((length, 8), np.float32) for length in (2000, 100_000))
    results = {
        "Text recogniser": latencies(
            ft.load(recogniser.onnx).compile(threads=1), lines[0], lines[1:]
        ),
        "100,000 unrolled steps": latencies(recurrent, short, [long]),
    }
    columns = next(iter(results.values()))
    table(
        ["ms", *(column.capitalize() for column in columns)],
        [[name, *map(number, case.values())] for name, case in results.items()],
    )
    return results


def long_attention(settings: Settings, _names: list[str]) -> Results:
    x = ft.input("x", (None, 3, HEADS, DEPTH))
    q, k, v = (ft.swapaxes(x[:, i], 0, 1) for i in range(3))
    function = ft.function([x], ft.attention(q, k, v), threads=settings.threads)
    results: Results = {}
    for length in LENGTHS:
        values = np.random.default_rng(0).standard_normal((length, 3, HEADS, DEPTH), np.float32)
        results[str(length)] = {
            "result, MB": function(values).nbytes / 1e6,
            "other memory, MB": function.memory(values).arena / 1e6,
            "stored scores would take, MB": HEADS * length**2 * 4 / 1e6,
            "time, ms": 1e3 * timed(partial(function, values)),
        }
    columns = list(results[str(LENGTHS[0])])
    table(
        ["Length", *(column[0].upper() + column[1:] for column in columns)],
        [[length, *map(number, case.values())] for length, case in results.items()],
    )
    return results
