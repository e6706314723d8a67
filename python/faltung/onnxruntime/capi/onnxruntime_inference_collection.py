"""Where ONNX Runtime defines these classes."""

from .._session import InferenceSession
from .._values import IOBinding, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
