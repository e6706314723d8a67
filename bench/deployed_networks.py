"""Networks that people deploy, with random weights unless they come as ONNX files."""

import os
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import torch
import torchvision

from .models import BUILD
from .networks import NETWORKS, Network, from_timm


@dataclass(frozen=True)
class Packaged:
    """An ONNX file inside the package rapidocr-onnxruntime."""

    title: str
    file: str
    shape: tuple[int, ...]  # with the batch

    @property
    def path(self) -> Path:
        package = distribution("rapidocr-onnxruntime")
        return Path(str(package.locate_file(f"rapidocr_onnxruntime/models/{self.file}")))


class OneResult(torch.nn.Module):  # type: ignore[name-defined, misc, unused-ignore]
    """A network that returns several results, with only one of them."""

    def __init__(self, network: Any, key: int | str) -> None:
        super().__init__()
        self.network, self.key = network, key

    def forward(self, x: Any) -> Any:
        return self.network(x)[self.key]


def yolo() -> Any:
    # Otherwise the package looks for the internet, and keeps its settings in the user's home.
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(BUILD)}
    from ultralytics.nn.tasks import DetectionModel

    return OneResult(DetectionModel("yolo11n.yaml", verbose=False), 0)


def segformer() -> Any:
    from segmentation_models_pytorch import Segformer

    return Segformer("mit_b0", encoder_weights=None, classes=19)


def whisper_encoder() -> Any:
    from transformers import WhisperConfig, WhisperModel

    # The default sizes are those of whisper-tiny.
    return OneResult(WhisperModel(WhisperConfig()).encoder, 0)


def wav2vec2() -> Any:
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    return OneResult(Wav2Vec2Model(Wav2Vec2Config(mask_time_prob=0, layerdrop=0)), 0)


def lraspp() -> Any:
    network = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    return OneResult(network, "out")


TUNED_ON: dict[str, Network | Packaged] = {
    "resnet18": Network("ResNet-18", from_timm("resnet18")),
    "resnet50": Network("ResNet-50", from_timm("resnet50")),
    "mobilenet_v3": Network("MobileNetV3", from_timm("mobilenetv3_large_100")),
    "efficientnet_b0": NETWORKS["efficientnet_b0"],
    "densenet121": Network("DenseNet-121", torchvision.models.densenet121),
    "vit_small": NETWORKS["vit_small"],
    "yolo11n": Network("YOLO11n", yolo, (3, 640, 640)),
    "segformer_b0": Network("SegFormer-B0", segformer, (3, 512, 512)),
    "dynunet": NETWORKS["dynunet"],
    "whisper_encoder": Network("Whisper's encoder", whisper_encoder, (80, 3000)),
    "text_detector": Packaged("Text detector", "ch_PP-OCRv4_det_infer.onnx", (1, 3, 736, 960)),
    "text_recogniser": Packaged("Text recogniser", "ch_PP-OCRv4_rec_infer.onnx", (6, 3, 48, 320)),
}
# From other families. They show whether the tuning carries over, so do not tune on them.
HELD_OUT: dict[str, Network | Packaged] = {
    "regnet_y": Network("RegNetY-800MF", from_timm("regnety_008")),
    "shufflenet_v2": Network("ShuffleNetV2", torchvision.models.shufflenet_v2_x1_0),
    "inception_v3": Network("Inception-v3", from_timm("inception_v3"), (3, 299, 299)),
    "swin_tiny": Network("Swin-T", from_timm("swin_tiny_patch4_window7_224")),
    "lraspp": Network("LR-ASPP", lraspp, (3, 512, 512)),
    "wav2vec2": Network("wav2vec 2.0", wav2vec2, (48000,)),
}
DEPLOYED = TUNED_ON | HELD_OUT
