"""`torch.compile(model, backend="faltung")`, beside PyTorch's own ways to run the same program."""

import shutil
from contextlib import ExitStack

from . import exports, networks
from .contest import Entry, best, race, ratio
from .libraries import FALTUNG, PYTORCH, UNDER_TORCH
from .models import BUILD
from .report import Record, Results, milliseconds, progress, table, times
from .timing import Settings
from .worker import Guest, Worker

TURN_SECONDS = 0.5
TRAINED = ["resnet18", "mobilenet_v3", "dynunet"]
INFERRED = ["resnet18", "resnet50", "mobilenet_v3"]
MODES = {
    "training": [
        mode + heap for mode in ("eager", "eager, channels-last") for heap in ("", ", kept heap")
    ],
    "compiled_inference": ["inductor", "inductor, channels-last"],
}


def contest(name: str, kind: str, settings: Settings) -> Record:
    is_training = kind == "training"
    model = exports.for_training(name) if is_training else exports.for_inference(name)
    entries, first_calls = [], []
    # Inductor's first call is timed as a new user meets it.
    shutil.rmtree(BUILD / "inductor", ignore_errors=True)
    with ExitStack() as stack:
        for library, mode in [(UNDER_TORCH, "faltung"), *((PYTORCH, each) for each in MODES[kind])]:
            worker = stack.enter_context(Worker(library))
            entries.append(entry := Entry(worker, mode))
            with entry.recording_failure():
                worker.call(Guest.enter, kind, model, settings.threads, mode)
                calls = [worker.call(Guest.result, mode) for _ in range(2)]
                entry.check(calls[1][0], model.array("expected"))
                first_calls.append(calls[0][1])
        race(entries, settings.rounds, TURN_SECONDS * settings.pace)
    records = [entry.record() for entry in entries]
    return {"title": networks.NETWORKS[name].title, "entries": records, "first": first_calls[:2]}


def row(case: Record) -> list[str]:
    records = [record for record in case["entries"] if "kept heap" not in record["mode"]]
    medians = (best(records, library.title) for library in (FALTUNG, PYTORCH))
    return [
        case["title"],
        times(ratio(records, PYTORCH.title)),
        *(milliseconds(each, spread=True) for each in medians),
    ]


def run(settings: Settings, names: list[str]) -> Results:
    def contests(kind: str, default: list[str]) -> Results:
        results = {}
        for name in names or default:
            progress(f"{name}, {kind}")
            results[f"{name}, {kind}"] = contest(name, kind, settings)
        return results

    trained = contests("training", TRAINED)
    table(
        ["Training step", "Ratio", "Faltung, ms", "Eager, ms", "Ratio with a kept heap"],
        [[*row(case), times(ratio(case["entries"], PYTORCH.title))] for case in trained.values()],
    )
    inferred = contests("compiled_inference", INFERRED)
    table(
        ["Inference", "Ratio", "Faltung, ms", "Inductor, ms", "First call, s"],
        [
            [*row(case), " against ".join(f"{s:.1f}" for s in case["first"])]
            for case in inferred.values()
        ],
    )
    return trained | inferred
