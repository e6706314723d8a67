"""The networks that are timed, and their export to ONNX."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
import torchvision

Exporter = Literal["dynamo", "torchscript"]


@dataclass(frozen=True)
class Network:
    title: str
    build: Callable[[], Any]
    shape: tuple[int, ...] = (3, 224, 224)  # of one sample
    training_batch: int = 16

    def seeded(self) -> Any:
        """The network for inference, with random weights and batch norms that fit them."""
        torch.manual_seed(0)
        module = self.build().eval()
        for layer in module.modules():
            if getattr(layer, "track_running_stats", False):
                layer.momentum = 1.0
                # With half of every layer cut off by ReLU, a deep random network is chaotic, and
                # rounding errors would grow to the size of real ones.
                torch.nn.init.uniform_(layer.bias, 0, 2)
                layer.train()
        with torch.no_grad():
            module(torch.randn(2, *self.shape))
        return module.eval()


def small_cnn() -> Any:
    nn = torch.nn
    layers = []
    for inputs, outputs in ((1, 32), (32, 64)):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*layers, *head)


def unet(rank: int, in_channels: int, width: int) -> Any:
    """Three levels of `width`, twice and four times as many channels, and a head of two."""
    nn = torch.nn
    conv, conv_transpose, batch_norm, max_pool = (
        getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "ConvTranspose", "BatchNorm", "MaxPool")
    )

    def block(inputs: int, outputs: int) -> Any:
        layers = []
        for channels in (inputs, outputs):
            layers += [conv(channels, outputs, 3, padding=1), batch_norm(outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    class Level(nn.Module):  # type: ignore[name-defined, misc, unused-ignore]
        def __init__(self, inputs: int, channels: int, below: Any) -> None:
            super().__init__()
            self.down = block(inputs, channels)
            up = conv_transpose(2 * channels, channels, 2, stride=2)
            self.below = nn.Sequential(max_pool(2), below, up)
            self.up = block(2 * channels, channels)

        def forward(self, x: Any) -> Any:
            skip = self.down(x)
            return self.up(torch.cat([skip, self.below(skip)], 1))

    middle = Level(width, 2 * width, block(2 * width, 4 * width))
    return nn.Sequential(Level(in_channels, width, middle), conv(width, 2, 1))


def from_timm(name: str) -> Callable[[], Any]:
    def build() -> Any:
        import timm

        module = timm.create_model(name)
        # timm starts the last norm of each residual branch at zero, which would hide the branch.
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
        return module

    return build


def dynunet() -> Any:
    from monai.networks.nets import DynUNet

    return DynUNet(3, 1, 2, [3] * 4, [1, 2, 2, 2], [2, 2, 2], filters=[16, 32, 64, 128])


NETWORKS = {
    "resnet18": Network("ResNet-18", torchvision.models.resnet18),
    "resnet50": Network("ResNet-50", torchvision.models.resnet50),
    "vgg16": Network("VGG-16", torchvision.models.vgg16),
    "mobilenet_v2": Network("MobileNetV2", torchvision.models.mobilenet_v2),
    "mobilenet_v3": Network("MobileNetV3", torchvision.models.mobilenet_v3_large),
    "convnext_tiny": Network("ConvNeXt-T", torchvision.models.convnext_tiny),
    "unet2d": Network("U-Net 2-D", partial(unet, 2, 3, 32), (3, 256, 256), training_batch=1),
    "unet3d": Network("U-Net 3-D", partial(unet, 3, 1, 16), (1, 64, 64, 64), training_batch=1),
    "small_cnn": Network("Small CNN", small_cnn, (1, 28, 28), training_batch=128),
    "efficientnet_b0": Network("EfficientNet-B0", from_timm("efficientnet_b0")),
    "vit_small": Network("ViT-S", from_timm("vit_small_patch16_224")),
    "dynunet": Network("DynUNet", dynunet, (1, 64, 64, 64), training_batch=2),
}
DEFAULT = ["resnet18", "resnet50", "vgg16", "mobilenet_v2", "convnext_tiny", "unet2d", "unet3d"]
DEFAULT_TRAINING = ["small_cnn", "resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0"]
DEFAULT_TRAINING += ["vit_small", "unet3d", "dynunet"]


def without_dropout(module: Any) -> Any:
    """The module in training mode, less what is random: losses could not be compared."""
    for layer in module.train().modules():
        if isinstance(layer, torch.nn.Dropout | torchvision.ops.StochasticDepth):
            layer.eval()
    return module


def export(
    module: Any, x: Any, path: Path, exporter: Exporter = "dynamo", dynamic_batch: bool = False
) -> Path:
    """Exports as a user would: with the exporter's defaults."""
    options: dict[str, Any] = {}
    if dynamic_batch and exporter == "dynamo":
        options = {"dynamic_shapes": [{0: torch.export.Dim("batch")}]}
    elif dynamic_batch:
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (x,), path, dynamo=exporter == "dynamo", verbose=False, **options)
    return path
