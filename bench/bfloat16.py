"""math="bfloat16", beside OpenVINO's bfloat16 and beside float32. The CPU must have it."""

from contextlib import ExitStack

from . import exports, narrow
from .libraries import FALTUNG, OPENVINO
from .report import Results, progress, table
from .timing import Settings
from .worker import Worker

MAIN = "resnet50", "mobilenet_v3", "yolo11n", "vit_small"
OTHERS = "resnet18", "efficientnet_b0", "segformer_b0", "whisper_encoder", "swin_tiny"
# Each layer may be wrong by 1e-2, and a network has many.
TOLERANCE = 0.1


def run(settings: Settings, names: list[str]) -> Results:
    results = {}
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(library)) for library in (FALTUNG, OPENVINO)]
        for name in names or MAIN + OTHERS:
            progress(name)
            model = exports.as_deployed(name)
            results[name] = narrow.contest(model, model, "bfloat16", TOLERANCE, workers, settings)
    narrow.report(results, MAIN)
    errors = [
        [case["title"], *(f"{r['error']:.1e}" if "ms" in r else "-" for r in case["entries"])]
        for case in results.values()
    ]
    table(["Relative error", FALTUNG.title, OPENVINO.title], errors)
    return results
