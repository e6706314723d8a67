"""Another name that programs use for this module."""

from .onnxruntime_pybind11_state import *  # noqa: F403
