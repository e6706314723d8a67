"""Whole networks beside every peer. Errors are against PyTorch in float64."""

from contextlib import ExitStack

from . import exports, networks
from .contest import Entry, best, finalists, race, ratio
from .libraries import FALTUNG, ONNX_RUNTIME, PEERS, PYTORCH
from .machine import peak_gflops
from .report import Record, Results, milliseconds, progress, share, table, times
from .timing import Settings
from .worker import Guest, Worker

TURN_SECONDS, TRIAL_SECONDS = 0.2, 0.1
# For each round and sample. A call that takes longer than all rounds' budget is timed once.
BUDGET_SECONDS = 0.4
# The headline ratio is over the faster of these.
MAIN_PEERS = ONNX_RUNTIME.title, PYTORCH.title


def contest(name: str, workers: list[Worker], settings: Settings) -> Record:
    model = exports.for_inference(name, settings.batch)
    budget = BUDGET_SECONDS * max(settings.rounds, 5) * settings.batch
    entries: list[Entry] = []
    for worker in workers:
        for mode in worker.library.inference_modes:
            kept = [each.mode for each in finalists(entries) if each.worker is worker]
            entries.append(entry := Entry(worker, mode))
            with entry.recording_failure():
                worker.call(Guest.keep_only, kept)
                worker.call(Guest.enter, "inference", model, settings.threads, mode)
                result, seconds = worker.call(Guest.result, mode)
                entry.check(result, model.array("expected"))
                entry.try_out(seconds, TRIAL_SECONDS * settings.pace, budget)
    race(finalists(entries), settings.rounds, TURN_SECONDS * settings.pace, budget)
    return {
        "title": networks.NETWORKS[name].title,
        "batch": settings.batch,
        "flops": int(model.array("flops")),
        "peak_gflops": peak_gflops(settings.threads),
        "entries": [entry.record() for entry in entries],
    }


def report(results: Results, libraries: list[str]) -> None:
    others = [title for title in libraries[1:] if title not in MAIN_PEERS]
    verdicts, medians, shares, errors = [], [], [], []
    for case in results.values():
        records, title = case["entries"], case["title"]
        winners = [best(records, library) for library in libraries]
        ratios = [ratio(records, *MAIN_PEERS), *(ratio(records, other) for other in others)]
        verdicts.append([title, *map(times, ratios)])
        pytorch = best(records, PYTORCH.title) or {"mode": "-"}
        medians.append([title, *(milliseconds(w, spread=True) for w in winners), pytorch["mode"]])
        shares.append([title, f"{case['flops'] / 1e9:.1f}", *(share(w, case) for w in winners)])
        errors.append([title, *(f"{w['error']:.0e}" if w and "ms" in w else "-" for w in winners)])
    table(["Faltung's speed over", "The faster of " + " and ".join(MAIN_PEERS), *others], verdicts)
    table(["Median ms (10% to 90%)", *libraries, "PyTorch's best mode"], medians)
    table([f"Share of {case['peak_gflops']:.0f} GFLOP/s", "GFLOP", *libraries], shares)
    table(["Relative error", *libraries], errors)


def run(settings: Settings, names: list[str]) -> Results:
    libraries = [FALTUNG, *(peer for peer in PEERS if peer.module not in settings.without)]
    peak_gflops(settings.threads)
    results = {}
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(library)) for library in libraries]
        for name in names or networks.DEFAULT:
            progress(name)
            results[name] = contest(name, workers, settings)
    report(results, [library.title for library in libraries])
    return results
