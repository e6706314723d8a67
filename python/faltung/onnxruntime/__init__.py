"""ONNX Runtime's Python API for inference, on Faltung: `import faltung.onnxruntime as ort`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# The version of ONNX Runtime whose API this is. Programs compare it.
__version__ = "1.32.0"

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:
    # On first use, so that `python -m faltung.onnxruntime` does not wait for NumPy twice.
    def __getattr__(name: str) -> Any:
        api = import_module("._api", __name__)
        globals().update({each: getattr(api, each) for each in api.__all__}, __all__=api.__all__)
        if name not in globals():
            raise AttributeError(f"{__name__} does not have ONNX Runtime's {name}")
        return globals()[name]
