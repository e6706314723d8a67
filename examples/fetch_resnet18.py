"""Writes a pretrained ResNet-18 as an ONNX file, with ImageNet's class names and a photo to try.

The weights are timm's, from Hugging Face. PyTorch is not needed: the graph is written out here.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file
from skimage import data


def resnet18() -> onnx.ModelProto:
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes: list[onnx.NodeProto] = []

    def node(op: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv_norm(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = node("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        statistics = [f"{norm}.{p}" for p in ("weight", "bias", "running_mean", "running_var")]
        return node("BatchNormalization", norm, x, *statistics)

    def block(x: str, name: str, stride: int) -> str:
        y = node("Relu", f"{name}.act1", conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return node("Relu", f"{name}.act2", node("Add", f"{name}.add", y, x))

    x = node("Relu", "act1", conv_norm("image", "conv1", "bn1", stride=2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in (1, 2, 3, 4):
        x = block(x, f"layer{layer}.0", stride=1 if layer == 1 else 2)
        x = block(x, f"layer{layer}.1", stride=1)
    x = node("Flatten", "flatten", node("GlobalAveragePool", "global_pool", x))
    node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    used = {name for each in nodes for name in each.input}
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["n", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", 1000])],
        [numpy_helper.from_array(value, name) for name, value in weights.items() if name in used],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def class_names() -> list[str]:
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())
    return [config["id2label"][str(i)] for i in range(1000)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets resnet18.onnx, labels.txt and cat.png")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(resnet18(), folder / "resnet18.onnx")
    (folder / "labels.txt").write_text("".join(f"{name}\n" for name in class_names()))
    Image.fromarray(data.chelsea()).save(folder / "cat.png")


if __name__ == "__main__":
    main()
