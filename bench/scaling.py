"""What a second thread gains, beside ONNX Runtime."""

from contextlib import ExitStack
from itertools import product

from . import exports, networks
from .contest import Entry, race
from .deployed_networks import DEPLOYED
from .libraries import FALTUNG, ONNX_RUNTIME
from .report import Record, Results, milliseconds, table, times
from .timing import Settings
from .worker import Guest, Worker

TURN_SECONDS = 0.05
MODES = {1: "one thread", 2: "two threads"}


def gain(one: Record, two: Record) -> float | None:
    return one["ms"] / two["ms"] if "ms" in one and "ms" in two else None


def run(settings: Settings, names: list[str]) -> Results:
    results: Results = {}
    rows = []
    for name in names or ["resnet18", "mobilenet_v3"]:
        if name in DEPLOYED and (settings.batch == 1 or name not in networks.NETWORKS):
            title, model = DEPLOYED[name].title, exports.as_deployed(name)
        else:
            title = networks.NETWORKS[name].title
            model = exports.for_inference(name, settings.batch)
        entries: list[Entry] = []
        with ExitStack() as stack:
            for library, (threads, mode) in product((FALTUNG, ONNX_RUNTIME), MODES.items()):
                worker = stack.enter_context(Worker(library))
                entries.append(entry := Entry(worker, mode))
                with entry.recording_failure():
                    worker.call(Guest.enter, "inference", model, threads, mode)
                    entry.check(worker.call(Guest.result, mode)[0], model.array("expected"))
            race(entries, 6 * settings.rounds, TURN_SECONDS * settings.pace)
        records = [entry.record() for entry in entries]
        ours, theirs = gain(*records[:2]), gain(*records[2:])
        results[name] = {"entries": records, "gain": ours, "peer_gain": theirs}
        medians = [milliseconds(record, spread=True) for record in records[:2]]
        rows.append([title, *medians, times(ours), times(theirs)])
    table(["Network", "One thread, ms", "Two threads, ms", "Gain", "ONNX Runtime's gain"], rows)
    return results
