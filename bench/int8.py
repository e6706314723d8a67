"""ONNX Runtime's QDQ files, beside the faster of ONNX Runtime and OpenVINO, and beside float32."""

from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from . import exports
from .contest import Entry, best, race, ratio
from .deployed import LIBRARIES, TURN_SECONDS, TURNS_PER_ROUND
from .deployed_networks import DEPLOYED
from .models import Model, cached
from .quantizers import as_written, by_onnxruntime
from .report import Record, Results, milliseconds, progress, table, times
from .timing import Settings, relative_error
from .worker import Failure, Guest, Worker

MAIN = "resnet18", "resnet50", "mobilenet_v3", "yolo11n"
OTHERS = "efficientnet_b0", "regnet_y", "inception_v3", "dynunet", "vit_small"
# One tie that rounds the other way changes more roundings in every later layer.
TOLERANCE = 0.15


def quantized(original: Model) -> Model:
    def fill(folder: Path) -> None:
        progress(f"quantising {original.name}")
        model, x = Model(original.name, folder), original.input()
        by_onnxruntime(original.onnx, [x], model.onnx)
        np.save(folder / "input", x)
        np.save(folder / "expected", as_written(model.onnx, [x])[0])

    folder = original.folder.with_name(f"{original.name}-int8")
    return Model(original.name, cached(folder, fill))


def contest(name: str, workers: list[Worker], settings: Settings) -> Record:
    original = exports.as_deployed(name)
    model = quantized(original)
    entries = [Entry(worker, "int8") for worker in workers]
    for entry in entries:
        with entry.recording_failure():
            entry.worker.call(Guest.enter, "inference", model, settings.threads, entry.mode)
            result = entry.worker.call(Guest.result, entry.mode)[0]
            entry.error = relative_error(result, model.array("expected"))
            # A peer that saturates is timed all the same.
            if entry is entries[0] and not entry.error <= TOLERANCE:
                raise Failure(f"wrong by {entry.error:.1e}")
    in_float = Entry(workers[0], "float32")
    in_float.worker.call(Guest.enter, "inference", original, settings.threads, in_float.mode)
    in_float.worker.call(Guest.result, in_float.mode)
    race([*entries, in_float], TURNS_PER_ROUND * settings.rounds, TURN_SECONDS * settings.pace)
    records = [entry.record() for entry in entries]
    return {"title": DEPLOYED[name].title, "entries": records, "float32": in_float.record()}


def report(heading: str, cases: list[Record]) -> None:
    titles = [library.title for library in LIBRARIES]
    ratios = [ratio(case["entries"], *titles[1:]) for case in cases]
    rows = []
    for case, speed in zip(cases, ratios, strict=True):
        ours = case["entries"][0].get("ms")
        over_float = case["float32"]["ms"] / ours if ours else None
        spreads = [milliseconds(best(case["entries"], title), spread=True) for title in titles]
        rows.append([case["title"], times(speed), times(over_float), *spreads])
    mean = geometric_mean(filter(None, ratios)) if all(ratios) else None
    rows.append(["Geometric mean", times(mean), *[""] * (len(titles) + 1)])
    table([heading, "Ratio", "Over own float32", *(f"{title}, ms" for title in titles)], rows)


def run(settings: Settings, names: list[str]) -> Results:
    results = {}
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(library)) for library in LIBRARIES]
        for name in names or MAIN + OTHERS:
            progress(name)
            results[name] = contest(name, workers, settings)
    for heading, is_main in ("Network", True), ("Other networks", False):
        if cases := [case for name, case in results.items() if (name in MAIN) == is_main]:
            report(heading, cases)
    return results
