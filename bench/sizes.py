"""What new and large input sizes cost."""

from functools import partial

import numpy as np

import faltung as ft

from . import exports
from .contest import Entry
from .libraries import FALTUNG, ONNX_RUNTIME
from .report import Results, number, table, times
from .timing import Settings, check, timed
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
