"""Writes the inputs that a fuzzer starts from: seeds.py onnx|npy|checkpoint FOLDER."""

import io
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

import faltung as ft

sys.path.append(str(Path(__file__).parents[1] / "onnx"))


def onnx_seeds(folder):
    import onnx_structures
    from test_onnx_backend import CASES, data_sets

    for name, proto in onnx_structures.examples().items():
        yield name, proto.SerializeToString()
    for name, case in CASES.items():
        if case.model.ByteSize() < 2048:
            inputs, _ = data_sets(case)[0]
            yield name, onnx_structures.with_stored_inputs(case.model, inputs).SerializeToString()


def npy_seeds(folder):
    for kind in "<f2", "<f4", ">f8", "<i8", ">i4", "<i2", "i1", "u1", "<u2", "<u4", "<u8", "?":
        for version, shape, order in (1, (), "C"), (2, (2, 3), "F"), (3, (1, 0, 2), "C"):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones(shape, kind, order), (version, 0))
            yield f"{np.dtype(kind).name}_{version}", file.getvalue()


def checkpoint_seeds(folder):
    state = {"w": np.ones((2, 3), np.float32), "step": np.array(7), "mask": np.array([True, False])}
    function = ft.function([], [ft.parameter(value, name=name) for name, value in state.items()])
    ft.save_checkpoint(folder / "saved", function, {"epoch": "3"})
    # Without a checksum, changed values are assigned too.
    yield "unchecked", safetensors.numpy.save(state, {"faltung.format_version": "1"})


if __name__ == "__main__":
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    seeds = {"onnx": onnx_seeds, "npy": npy_seeds, "checkpoint": checkpoint_seeds}[target]
    for name, contents in seeds(folder):
        (folder / name).write_bytes(contents)
