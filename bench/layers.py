"""Layers on which libraries are known to fall off a cliff, in each pass, beside PyTorch."""

from dataclasses import replace
from statistics import geometric_mean

from .contest import Entry, best, finalists, race, ratio
from .convolutions import OPERANDS, Layer, Pass
from .libraries import FALTUNG, PYTORCH
from .machine import peak_gflops
from .report import Record, Results, milliseconds, progress, share, table, times
from .timing import Settings
from .worker import Guest, Worker

TURN_SECONDS = 0.03
# For each round. A call that takes longer than all rounds' budget is timed once.
BUDGET_SECONDS = 0.15

LAYERS = {
    "transposed_1d": Layer((1, 1026, 224), 1, 1024, stride=256, transposed=True),
    "transposed_3d": Layer((1, 64, 32, 32, 32), 64, 2, stride=2, transposed=True),
    "one_channel_3d": Layer((1, 1, 80, 128, 128), 32, 3, padding=1),
    "narrow_5x5": Layer((32, 8, 32, 32), 8, 5, padding=2),
    "large_9x9": Layer((1, 64, 128, 128), 64, 9, padding=4),
    "depthwise_7x7": Layer((8, 96, 56, 56), 96, 7, padding=3, groups=96),
    "depthwise_31x31": Layer((1, 128, 56, 56), 128, 31, padding=15, groups=128),
    "depthwise_3d": Layer((1, 64, 16, 56, 56), 64, 3, padding=1, groups=64),
    "dilated_1d": Layer((1, 128, 8192), 128, 11, padding=25, dilation=5),
    "long_1d": Layer((1, 1, 48000), 1, 4096),
    "dilated_3x3": Layer((1, 256, 64, 64), 256, 3, padding=2, dilation=2),
    "grouped_3x3": Layer((8, 128, 56, 56), 128, 3, padding=1, groups=32),
}


def contest(layer: Layer, pass_: Pass, ours: Worker, theirs: Worker, settings: Settings) -> Record:
    # The first result is the one that the others must match.
    entries = [Entry(theirs, "contiguous"), Entry(theirs, "channels-last"), Entry(ours, "default")]
    budget = BUDGET_SECONDS * max(settings.rounds, 5)
    expected = None
    for entry in entries:
        with entry.recording_failure():
            entry.worker.call(Guest.enter, "layer", (layer, pass_), settings.threads, entry.mode)
            result, seconds = entry.worker.call(Guest.result, entry.mode)
            expected = result if expected is None else expected
            entry.check(result, expected)
            entry.try_out(seconds, 0, budget)
    race(finalists(entries), settings.rounds, TURN_SECONDS * settings.pace, budget)
    return {
        "layer": str(layer),
        "subnormal": layer.subnormal,
        "flops": layer.flops,
        "peak_gflops": peak_gflops(settings.threads),
        "entries": [entry.record() for entry in entries],
    }


def key(name: str, pass_: Pass, subnormal: bool) -> str:
    return f"{name} {pass_}" + " subnormal" * subnormal


def passes(subnormal: bool) -> list[Pass]:
    """The weights' gradient does not read the weights."""
    return [pass_ for pass_ in OPERANDS if not (subnormal and pass_ == "weight_grad")]


def cell(case: Record) -> str:
    records = case["entries"]
    pair = [best(records, library.title) for library in (FALTUNG, PYTORCH)]
    ours, theirs = (f"{milliseconds(record)} ({share(record, case)})" for record in pair)
    return f"**{times(ratio(records, PYTORCH.title))}**: {ours} against {theirs}"


def report(results: Results, names: list[str], subnormal: bool) -> None:
    cases = {name: [results[key(name, p, subnormal)] for p in passes(subnormal)] for name in names}
    rows = [
        [name if subnormal else f"{name}: {LAYERS[name]}", *map(cell, cases[name])]
        for name in names
    ]
    table(["Half the weights subnormal" if subnormal else "Layer", *passes(subnormal)], rows)
    everything = [ratio(case["entries"], PYTORCH.title) for row in cases.values() for case in row]
    if ratios := [each for each in everything if each is not None]:
        print(
            f"Geometric mean {times(geometric_mean(ratios))} over {len(ratios)} passes; "
            f"the lowest is {times(min(ratios))}, and {sum(each < 1 for each in ratios)} are "
            "slower than PyTorch.\n"
        )


def run(settings: Settings, names: list[str]) -> Results:
    names = names or [*LAYERS]
    peak = peak_gflops(settings.threads)
    results = {}
    with Worker(FALTUNG) as ours, Worker(PYTORCH) as theirs:
        for name in names:
            progress(name)
            for subnormal in (False, True):
                layer = replace(LAYERS[name], subnormal=subnormal)
                for pass_ in passes(subnormal):
                    results[key(name, pass_, subnormal)] = contest(
                        layer, pass_, ours, theirs, settings
                    )
    print(f"The ratio, then Faltung's ms against PyTorch's, with shares of {peak:.0f} GFLOP/s.\n")
    for subnormal in (False, True):
        report(results, names, subnormal)
    return results
