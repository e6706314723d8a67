"""With its parent folder on the path, `import onnxruntime` gives faltung.onnxruntime."""

import sys

import faltung.onnxruntime._api

_OURS = faltung.onnxruntime.__name__
for _name, _module in list(sys.modules.items()):
    if _name == _OURS or _name.startswith(f"{_OURS}.capi"):
        sys.modules[_name.removeprefix("faltung.")] = _module
