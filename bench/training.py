"""One step of SGD with momentum on cross-entropy, beside PyTorch, with each one's peak memory."""

from contextlib import ExitStack

from . import exports, networks
from .contest import Entry, best, finalists, race, ratio
from .libraries import FALTUNG, PYTORCH
from .machine import peak_gflops
from .report import Record, Results, milliseconds, progress, share, table, times
from .timing import Settings
from .worker import Guest, Worker

TURN_SECONDS = 0.3
PYTORCH_MODES = [
    mode + heap
    for mode in ("eager", "eager, channels-last", "compile, channels-last")
    for heap in ("", ", kept heap")
]


def contest(name: str, modes: list[str], settings: Settings) -> Record:
    model = exports.for_training(name)
    entries = []
    with ExitStack() as stack:
        for library, mode in [(FALTUNG, "default"), *((PYTORCH, mode) for mode in modes)]:
            # A fresh process for each, whose first three steps give the check, trial and memory.
            worker = stack.enter_context(Worker(library, watch_memory=True))
            entries.append(entry := Entry(worker, mode))
            with entry.recording_failure():
                worker.call(Guest.enter, "training", model, settings.threads, mode)
                steps = [worker.call(Guest.result, mode) for _ in range(3)]
                entry.check(steps[1][0], model.array("expected"))
                entry.trial = [seconds for _, seconds in steps[1:]]
            worker.watch_memory = False
        # Few users tune their allocator, so PyTorch's best mode as it comes is timed too.
        untuned = finalists([each for each in entries if "kept heap" not in each.mode])[:2]
        race(
            list(dict.fromkeys([*finalists(entries), *untuned])),
            settings.rounds,
            TURN_SECONDS * settings.pace,
        )
    return {
        "title": networks.NETWORKS[name].title,
        "shape": model.input().shape,
        "flops": int(model.array("flops")),
        "peak_gflops": peak_gflops(settings.threads),
        "entries": [each.record() | {"megabytes": each.worker.peak_megabytes} for each in entries],
    }


def median_contest(name: str, settings: Settings) -> Record:
    """The run with the median ratio. Only the first tries all of PyTorch's modes."""
    modes = [mode for mode in PYTORCH_MODES if mode.split(",")[0] not in settings.without]
    first = contest(name, modes, settings)
    raced = [each["mode"] for each in first["entries"][1:] if each.get("raced")]
    runs = [first, *(contest(name, raced, settings) for _ in range(settings.runs - 1))]
    runs.sort(key=lambda run: ratio(run["entries"], PYTORCH.title) or 0)
    ratios = [ratio(run["entries"], PYTORCH.title) for run in runs]
    return runs[(len(runs) - 1) // 2] | {"ratios": ratios, "all_modes": first["entries"]}


def row(case: Record) -> list[str]:
    records = case["entries"]
    ours, theirs = (best(records, library.title) for library in (FALTUNG, PYTORCH))
    untuned = [record for record in records if "kept heap" not in record["mode"]]
    ran = [record for record in case["all_modes"] if "ms" in record]
    leanest = [
        min((r["megabytes"] for r in ran if r["library"] == title), default=None)
        for title in (FALTUNG.title, PYTORCH.title)
    ]
    return [
        f"{case['title']}, {'x'.join(map(str, case['shape']))}",
        milliseconds(ours, spread=True),
        milliseconds(theirs, spread=True),
        theirs["mode"] if theirs else "-",
        f"{times(ratio(records, PYTORCH.title))} ({', '.join(map(times, case['ratios']))})",
        times(ratio(untuned, PYTORCH.title)),
        f"{share(ours, case)} against {share(theirs, case)}",
        " against ".join("-" if peak is None else f"{peak:.0f}" for peak in leanest),
    ]


def run(settings: Settings, names: list[str]) -> Results:
    peak = peak_gflops(settings.threads)
    results = {}
    for name in names or networks.DEFAULT_TRAINING:
        progress(name)
        results[name] = median_contest(name, settings)
    head = ["Training step", "Faltung, ms", "PyTorch, ms", "Its best mode", "Ratio (each run)"]
    head += ["Without a kept heap"]
    head += [f"Share of {peak:.0f} GFLOP/s", "Peak MB, against PyTorch's lowest in any mode"]
    table(head, map(row, results.values()))
    return results
