"""Loading a model and running it once, in a fresh process that has made its imports."""

import time

from . import exports, networks
from .contest import Entry, ratio
from .libraries import FALTUNG, ONNX_RUNTIME
from .report import Results, milliseconds, progress, table, times
from .timing import Settings
from .worker import Guest, Worker


def run(settings: Settings, names: list[str]) -> Results:
    libraries = FALTUNG, ONNX_RUNTIME
    results: Results = {}
    rows = []
    for name in names or ["resnet50"]:
        progress(name)
        model = exports.for_inference(name, settings.batch)
        entries = [Entry(Worker(library), library.inference_modes[0]) for library in libraries]
        for entry in entries * settings.rounds:
            with entry.worker as worker, entry.recording_failure():
                worker.call(Guest.keep_only, [])  # starts the process
                start = time.perf_counter()
                worker.call(Guest.enter, "inference", model, settings.threads, entry.mode)
                result, _ = worker.call(Guest.result, entry.mode)
                entry.seconds.append(time.perf_counter() - start)
                entry.check(result, model.array("expected"))
        records = [entry.record() for entry in entries]
        results[name] = {"entries": records}
        cells = [milliseconds(record, spread=True) for record in records]
        speedup = times(ratio(records, ONNX_RUNTIME.title))
        rows.append([networks.NETWORKS[name].title, *cells, speedup])
    table(["Load and first run, ms", *(library.title for library in libraries), "Ratio"], rows)
    return results
