"""The peak of anonymous memory in a fresh process, beyond what it held after its imports."""

import math

from . import exports, networks
from .contest import Entry
from .convolutions import Layer
from .libraries import FALTUNG, ONNX_RUNTIME, Library
from .report import Record, Results, progress, table
from .timing import Settings
from .worker import Guest, Worker

LAYERS = {"volume": Layer((1, 32, 240, 240, 240), 32, 3, padding=1)}


def peak(library: Library, kind: str, case: object, threads: int, calls: int) -> Record:
    mode = library.inference_modes[0]
    record = {"library": library.title, "mode": mode}
    with Worker(library, watch_memory=True) as worker:
        entry = Entry(worker, mode)
        with entry.recording_failure():
            worker.call(Guest.enter, kind, case, threads, mode)
            worker.call(Guest.repeat, mode, calls)
            return record | {"megabytes": worker.peak_megabytes}
    return record | {"failure": entry.failure}


def megabytes(record: Record, less: float = 0) -> str:
    return "failed" if "failure" in record else f"{record['megabytes'] - less:.0f}"


def run(settings: Settings, names: list[str]) -> Results:
    libraries = FALTUNG, ONNX_RUNTIME
    results: Results = {}
    rows = []
    for name in names or ["resnet50", "unet3d", "volume"]:
        progress(name)
        if layer := LAYERS.get(name):
            operands = sum(4e-6 * math.prod(layer.shape(operand)) for operand in "xy")
            record = peak(FALTUNG, "layer", (layer, "forward"), settings.threads, calls=1)
            results[name] = {"entries": [record], "input_and_output_megabytes": operands}
            rows.append([f"{layer}, beyond its input and output", megabytes(record, operands), "-"])
        else:
            model = exports.for_inference(name, settings.batch)
            records = [peak(each, "inference", model, settings.threads, 3) for each in libraries]
            results[name] = {"entries": records}
            title = networks.NETWORKS[name].title
            rows.append([f"{title}, loaded and run three times", *map(megabytes, records)])
    table(["Peak memory, MB", *(library.title for library in libraries)], rows)
    return results
