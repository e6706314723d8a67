"""The names of faltung.onnxruntime."""

from ._session import CPU, CUDA, InferenceSession, get_available_providers
from ._values import IOBinding, OrtValue
from .capi import _pybind_state, onnxruntime_inference_collection  # noqa: F401
from .capi.onnxruntime_pybind11_state import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
)

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Faltung logs nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Faltung logs nothing."""


def disable_telemetry_events() -> None:
    """Faltung has no telemetry."""


def enable_telemetry_events() -> None:
    """Faltung has no telemetry."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Faltung finds CUDA's libraries when it needs them."""
