"""Networks that people deploy, beside the faster of ONNX Runtime and OpenVINO."""

from contextlib import ExitStack
from statistics import geometric_mean

from . import exports
from .contest import Entry, best, race, ratio
from .deployed_networks import DEPLOYED, HELD_OUT, TUNED_ON
from .libraries import FALTUNG, ONNX_RUNTIME, OPENVINO
from .report import Record, Results, milliseconds, progress, table, times
from .timing import Settings
from .worker import Guest, Worker

LIBRARIES = FALTUNG, ONNX_RUNTIME, OPENVINO
# Many short turns, since the load on a shared host changes within a second.
TURN_SECONDS, TURNS_PER_ROUND = 0.1, 3


def contest(name: str, workers: list[Worker], settings: Settings) -> Record:
    model = exports.as_deployed(name)
    entries = [Entry(worker, worker.library.inference_modes[0]) for worker in workers]
    for entry in entries:
        with entry.recording_failure():
            entry.worker.call(Guest.enter, "inference", model, settings.threads, entry.mode)
            entry.check(entry.worker.call(Guest.result, entry.mode)[0], model.array("expected"))
    race(entries, TURNS_PER_ROUND * settings.rounds, TURN_SECONDS * settings.pace)
    return {"title": DEPLOYED[name].title, "entries": [entry.record() for entry in entries]}


def report(heading: str, cases: list[Record]) -> None:
    titles = [library.title for library in LIBRARIES]
    ratios = [ratio(case["entries"], *titles[1:]) for case in cases]
    rows = [
        [case["title"], times(speed)]
        + [milliseconds(best(case["entries"], title), spread=True) for title in titles]
        for case, speed in zip(cases, ratios, strict=True)
    ]
    mean = geometric_mean(filter(None, ratios)) if all(ratios) else None
    rows.append(["Geometric mean", times(mean), *[""] * len(titles)])
    table([heading, "Ratio", *(f"{title}, ms" for title in titles)], rows)


def run(settings: Settings, names: list[str]) -> Results:
    results = {}
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(library)) for library in LIBRARIES]
        for name in names or DEPLOYED:
            progress(name)
            results[name] = contest(name, workers, settings)
    for heading, group in ("Network", TUNED_ON), ("Not used for tuning", HELD_OUT):
        if cases := [case for name, case in results.items() if name in group]:
            report(heading, cases)
    return results
