"""The first OpenCL device beside tinygrad's back end for it, and the time to a first result."""

import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np

import faltung as ft

from . import exports, networks
from .contest import Entry, best, finalists, race, ratio
from .libraries import FALTUNG, TINYGRAD
from .models import Model
from .report import Record, Results, milliseconds, progress, table, times
from .timing import Settings
from .worker import Guest, Worker

TURN_SECONDS = 1.0
# tinygrad's JIT replays from the third call on.
WARM_UP_CALLS = 4
CASES = {"resnet18": "inference", "small_cnn": "training"}
FIRST_RESULT = """
import sys, numpy, faltung
faltung.load(sys.argv[1]).compile(device="opencl")(numpy.load(sys.argv[2]))
"""


def first_result_seconds(model: Model, rounds: int) -> float:
    """From the start of a new interpreter to its end, with the caches that earlier runs filled."""
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        command = [sys.executable, "-c", FIRST_RESULT, model.onnx, model.folder / "input.npy"]
        subprocess.run([str(word) for word in command], check=True)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def contest(name: str, kind: str, settings: Settings) -> Record:
    trains = kind == "training"
    model = exports.for_training(name) if trains else exports.for_inference(name, settings.batch)
    contestants = [(FALTUNG, "opencl"), *((TINYGRAD, mode) for mode in TINYGRAD.inference_modes)]
    entries = []
    with ExitStack() as stack:
        for library, mode in contestants:
            worker = stack.enter_context(Worker(library))
            entries.append(entry := Entry(worker, mode))
            with entry.recording_failure():
                worker.call(Guest.enter, kind, model, settings.threads, mode)
                calls = [worker.call(Guest.result, mode) for _ in range(WARM_UP_CALLS)]
                entry.check(calls[1][0], model.array("expected"))
                entry.trial = [seconds for _, seconds in calls[2:]]
        race(finalists(entries), settings.rounds, TURN_SECONDS * settings.pace)
    return {
        "title": f"{networks.NETWORKS[name].title}, {kind}",
        "first_result": None if trains else first_result_seconds(model, settings.rounds),
        "entries": [entry.record() for entry in entries],
    }


def row(case: Record) -> list[str]:
    ours, theirs = (best(case["entries"], library.title) for library in (FALTUNG, TINYGRAD))
    return [
        case["title"],
        milliseconds(ours, spread=True),
        milliseconds(theirs, spread=True),
        theirs["mode"] if theirs else "-",
        times(ratio(case["entries"], TINYGRAD.title)),
        "-" if case["first_result"] is None else f"{case['first_result']:.2f}",
    ]


def run(settings: Settings, names: list[str]) -> Results:
    print(*(each.description for each in ft.devices() if each.name == "opencl"), "\n")
    results = {}
    for name in names or CASES:
        progress(name)
        results[name] = contest(name, CASES.get(name, "inference"), settings)
    head = ["On OpenCL", "Faltung, ms", "tinygrad, ms", "Its best mode", "Ratio"]
    table([*head, "First result, s"], map(row, results.values()))
    return results
