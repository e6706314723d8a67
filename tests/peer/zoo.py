"""PyTorch's networks as ONNX files, with the results that they must give.

Exporting takes minutes, so the files are kept in build/peer-cache. Remove that to make them anew.
"""

import shutil
import warnings
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnxscript
import torch
from torchvision.models import get_model

from bench import networks

VERSIONS = f"torch-{torch.__version__}-onnxscript-{onnxscript.__version__}"
CACHE = Path(__file__).parents[2] / "build/peer-cache" / VERSIONS
EXPORTERS = ["dynamo", "torchscript"]


def cached(name, make):
    """The folder that `make` has filled, now or in an earlier run."""
    folder, unfinished = CACHE / name, CACHE / f"{name}.unfinished"
    if not folder.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            make(unfinished)
        unfinished.rename(folder)
    return folder


def export(module, x, path, exporter, free_axes=(), **options):
    if free_axes and exporter == "dynamo":
        options["dynamic_shapes"] = [dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)]
    elif free_axes:
        options |= {"input_names": ["x"], "dynamic_axes": {"x": {i: f"x{i}" for i in free_axes}}}
    torch.onnx.export(module, (x,), path, dynamo=exporter == "dynamo", verbose=False, **options)


def calibrated(module, x, least_bias=0):
    """The network for inference, with batch norms that fit x and no two tensors equal."""
    module.eval()
    for layer in module.modules():
        is_batch_norm = getattr(layer, "track_running_stats", False)
        if is_batch_norm:
            layer.train().momentum = 1.0
        if is_batch_norm or isinstance(layer, torch.nn.LayerNorm):
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            # With half of every layer cut off by ReLU, a deep random network is chaotic.
            torch.nn.init.uniform_(
                layer.bias, least_bias, least_bias + (2 if is_batch_norm else 0.2)
            )
        # ConvNeXt's start at 1e-6, which would hide its blocks.
        if hasattr(layer, "layer_scale"):
            torch.nn.init.uniform_(layer.layer_scale, 0.1, 0.5)
    with torch.no_grad():
        module(x)
    return module.eval()


class Segmenter(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.network = get_model(name, weights_backbone=None)

    def forward(self, x):
        return self.network(x)["out"]


@dataclass
class Case:
    build: object
    # Of the inputs to try. The first is the exporters' example, and the gradients' input.
    shapes: list = field(default_factory=lambda: [(2, 3, 64, 64), (3, 3, 64, 64), (1, 3, 64, 64)])
    has_gradients: bool = True
    calibration_batch: int = 16
    # A gradient jumps where rounding takes one ReLU's input across zero: by 1% or more in a deep
    # network on a small image. Larger biases leave fewer inputs near zero.
    least_bias: float = 0

    def write(self, folder):
        example = self.shapes[0]
        module, samples = self.build(), torch.randn(self.calibration_batch, *example[1:])
        module = calibrated(module, samples, self.least_bias)
        inputs = [torch.randn(shape) for shape in self.shapes]
        free = [i for i, sizes in enumerate(zip(*self.shapes, strict=True)) if len(set(sizes)) > 1]
        for exporter in EXPORTERS:
            export(module, inputs[0], folder / f"{exporter}.onnx", exporter, free)
        with torch.no_grad():
            results = [module(x) for x in inputs]
        np.savez(folder / "inputs.npz", *inputs)
        np.savez(folder / "results.npz", *results)
        if not self.has_gradients:
            return
        # By default the exporters fold norms into weights, which then are not PyTorch's.
        path = folder / "unfolded.onnx"
        export(module, inputs[0], path, "torchscript", free, do_constant_folding=False)
        x, direction = inputs[0].double().requires_grad_(), torch.randn(results[0].shape)
        module.double()(x).backward(direction.double())
        gradients = {name: w.grad.float() for name, w in module.named_parameters()}
        np.savez(folder / "gradients.npz", direction=direction, x=x.grad, **gradients)


def unet(rank, channels, width, size):
    shapes = [(batch, channels, *[size] * rank) for batch in (2, 1)]
    return Case(lambda: networks.unet(rank, channels, width), shapes)


CASES = {
    **{
        name: Case(partial(get_model, name), least_bias=1)
        for name in ("resnext50_32x4d", "densenet121")
    },
    **{
        name: Case(partial(get_model, name))
        for name in ("mobilenet_v3_large", "efficientnet_b0", "shufflenet_v2_x1_0", "convnext_tiny")
    },
    "inception_v3": Case(
        partial(get_model, "inception_v3", aux_logits=False, init_weights=False),
        [(2, 3, 107, 107), (1, 3, 107, 107)],
        least_bias=1,
    ),
    **{
        name: Case(partial(Segmenter, name), [(2, 3, 64, 64), (1, 3, 75, 98)], has_gradients=False)
        for name in ("lraspp_mobilenet_v3_large", "deeplabv3_resnet50")
    },
    "s3d": Case(
        partial(get_model, "s3d"),
        [(2, 3, 13, 209, 209), (1, 3, 13, 209, 209)],
        calibration_batch=2,
        least_bias=1,
    ),
    "unet_2d": unet(2, 3, 32, 32),
    "unet_3d": unet(3, 1, 16, 16),
}
