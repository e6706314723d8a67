"""What a second thread gains."""

from . import exports, networks
from .contest import Entry, race
from .libraries import FALTUNG
from .report import Results, milliseconds, table, times
from .timing import Settings
from .worker import Guest, Worker

TURN_SECONDS = 0.1


def run(settings: Settings, names: list[str]) -> Results:
    results: Results = {}
    rows = []
    with Worker(FALTUNG) as worker:
        for name in names or ["resnet18"]:
            model = exports.for_inference(name, settings.batch)
            entries = [Entry(worker, "one thread"), Entry(worker, "two threads")]
            for threads, entry in enumerate(entries, 1):
                with entry.recording_failure():
                    worker.call(Guest.enter, "inference", model, threads, entry.mode)
                    entry.check(worker.call(Guest.result, entry.mode)[0], model.array("expected"))
            race(entries, 4 * settings.rounds, TURN_SECONDS * settings.pace)
            one, two = (entry.record() for entry in entries)
            gain = one["ms"] / two["ms"] if "ms" in one and "ms" in two else None
            results[name] = {"entries": [one, two], "gain": gain}
            medians = [milliseconds(record, spread=True) for record in (one, two)]
            rows.append([networks.NETWORKS[name].title, *medians, times(gain)])
    table(["Network", "One thread, ms", "Two threads, ms", "Gain"], rows)
    return results
