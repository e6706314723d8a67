"""A small tensor compiler for convolutional networks.

Build a graph from `input`, `parameter` and NumPy's functions, or `load` an ONNX file. Compile it
with `function` or `Model.compile`, and call the result on arrays.
"""

from ._core import *  # noqa: F403
from ._core import version

__version__ = version()
