"""OpenVINO's CPU plugin, tuned for latency and held to float32 unless the mode is "bfloat16"."""

import sys

from ..models import Model
from ..timing import Run

# The package would import its converter, which reports every import to its makers.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
import openvino  # noqa: E402


def inference(model: Model, threads: int, mode: str) -> Run:
    config = {
        "INFERENCE_PRECISION_HINT": "bf16" if mode == "bfloat16" else "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(model.onnx, "CPU", config).create_infer_request()
    x = model.input()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]
