"""Convolutional networks of many kinds give PyTorch's results and gradients."""

import numpy as np
import pytest
import torch
from torchvision.models import get_model
from zoo import CASES, EXPORTERS, cached, calibrated, export

import faltung as ft
from bench.timing import relative_error

RESULT_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 1e-2


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", CASES)
def test_results(name, exporter):
    folder = cached(name, CASES[name].write)
    inputs, results = (list(np.load(folder / f"{n}.npz").values()) for n in ("inputs", "results"))
    # Two samples' results differ by far more than any error that could pass.
    assert relative_error(results[0][0], results[0][1]) > 10 * RESULT_TOLERANCE

    function = ft.load(folder / f"{exporter}.onnx").compile()
    errors = [relative_error(*function(x), y) for x, y in zip(inputs, results, strict=True)]
    print(f"\n{name}, {exporter}: {max(errors):.1e}", end=" ")
    assert all(error < RESULT_TOLERANCE for error in errors)


@pytest.mark.parametrize("file", [*EXPORTERS, "unfolded"])
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].has_gradients])
def test_gradients(name, file):
    folder = cached(name, CASES[name].write)
    model, expected = ft.load(folder / f"{file}.onnx"), dict(np.load(folder / "gradients.npz"))
    x = ft.input("x", (None, *expected["x"].shape[1:]))
    direction = ft.input("direction", expected["direction"].shape)
    wrt = {"x": x}
    if file == "unfolded":
        wrt |= model.parameters
        assert wrt.keys() == expected.keys() - {"direction"}

    function = ft.function([x, direction], ft.vjp(model(x), list(wrt.values()), [direction]))
    gradients = function(np.load(folder / "inputs.npz")["arr_0"], expected["direction"])
    errors = {key: relative_error(g, expected[key]) for key, g in zip(wrt, gradients, strict=True)}
    worst = max(errors, key=errors.get)
    print(f"\n{name}, {file}: {errors[worst]:.1e} at {worst}, of {len(errors)}", end=" ")
    assert all(error < GRADIENT_TOLERANCE for error in errors.values())


class Detector(torch.nn.Module):
    """SSDlite from a batch of images to the boxes, scores and labels of each."""

    def __init__(self):
        super().__init__()
        options = {"num_classes": 4, "score_thresh": 0.75, "detections_per_img": 300}
        self.network = get_model("ssdlite320_mobilenet_v3_large", weights_backbone=None, **options)

    def forward(self, images):
        found = self.network(list(images.unbind()))
        return tuple(each[key] for each in found for key in ("boxes", "scores", "labels"))


def write_detector(folder):
    # The images are resized on the way in, and the boxes on the way out.
    images = torch.rand(8, 3, 240, 300)
    module = calibrated(Detector(), images)
    for batch in 1, 2:
        # Post-processing loops over the images, so an export fixes their number.
        export(module, images[:batch], folder / f"torchscript-{batch}.onnx", "torchscript")
        for trial in range(2):
            x = torch.rand(batch, *images.shape[1:])
            with torch.no_grad():
                np.savez(folder / f"{batch}-{trial}.npz", x, *module(x))


@pytest.mark.parametrize("batch", [1, 2])
def test_ssdlite_with_its_post_processing(batch):
    folder = cached("ssdlite", write_detector)
    function = ft.load(folder / f"torchscript-{batch}.onnx").compile()
    for trial in range(2):
        x, *expected = np.load(folder / f"{batch}-{trial}.npz").values()
        results = function(x)
        for i in range(0, len(results), 3):
            # Boxes whose scores differ by a rounding error may change places.
            ours, theirs = (np.column_stack(each[i : i + 3]) for each in (results, expected))
            order = abs(theirs[:, None] - ours).max(2).argmin(1)
            results[i], results[i + 2] = results[i][order], results[i + 2][order]
        errors = [relative_error(*pair) for pair in zip(results, expected, strict=True)]
        counts = [len(labels) for labels in expected[2::3]]
        print(f"\nssdlite, {counts} boxes: {max(errors):.1e}", end=" ")
        assert min(counts) > 10
        assert all(error < RESULT_TOLERANCE for error in errors)
