"""Makes each network's files once, and keeps them in build/bench/models.

Delete that folder after changing a network.
"""

import copy
import shutil
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch

from .deployed_networks import DEPLOYED, Packaged
from .models import BUILD, MOMENTUM, RATE, Model, cached
from .networks import NETWORKS, export, without_dropout
from .quantizers import as_written
from .report import progress


def count_flops(module: Any, x: Any, training: bool) -> int:
    """Of the convolutions and dense layers by the plain algorithm, with the gradients they need."""
    counts = []

    def count(layer: Any, inputs: Any, output: Any) -> None:
        driver = inputs[0] if getattr(layer, "transposed", False) else output
        passes = 2 + inputs[0].requires_grad if training else 1
        counts.append(2 * passes * driver.numel() * layer.weight[0].numel())

    shapes_only = copy.deepcopy(module).to("meta")
    for layer in shapes_only.modules():
        if hasattr(layer, "transposed") or isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(count)
    shapes_only(x.to("meta"))
    return int(sum(counts))


def write_inference(module: Any, x: Any, model: Model) -> dict[str, Any]:
    export(module, x, model.onnx)
    with torch.no_grad():
        torch.jit.trace(module, x).save(model.torchscript)
        return {"expected": module.double()(x.double())}


def write_training(module: Any, x: Any, model: Model) -> dict[str, Any]:
    # These flags keep batch norm.
    torch.onnx.export(module, (x,), model.onnx, dynamo=False, do_constant_folding=False)
    optimizer = torch.optim.SGD(without_dropout(module).parameters(), RATE, momentum=MOMENTUM)
    logits = module(x)
    labels = torch.randint(min(logits.shape[1], 10), logits[:, 0].shape)
    torch.nn.functional.cross_entropy(logits, labels).backward()
    optimizer.step()
    # The second loss depends on the first step's gradients and update.
    with torch.no_grad():
        return {"labels": labels, "expected": torch.nn.functional.cross_entropy(module(x), labels)}


def prepare(name: str, batch: int, training: bool) -> Model:
    def fill(folder: Path) -> None:
        progress(f"exporting {name}")
        module, model = NETWORKS[name].seeded(), Model(name, folder)
        x = torch.randn(batch, *NETWORKS[name].shape)
        torch.save(module.state_dict(), model.weights)
        arrays = {"input": x, "flops": count_flops(module, x, training)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            arrays |= (write_training if training else write_inference)(module, x, model)
        for key, value in arrays.items():
            np.save(folder / key, np.asarray(value))

    kind = "training" if training else "inference"
    folder = BUILD / "models" / f"torch-{torch.__version__}" / f"{name}-{kind}-{batch}"
    return Model(name, cached(folder, fill))


def for_inference(name: str, batch: int = 1) -> Model:
    """With "expected", the result in float64."""
    return prepare(name, batch, training=False)


def write_deployed(name: str, folder: Path) -> None:
    progress(f"exporting {name}")
    network, model = DEPLOYED[name], Model(name, folder)
    if isinstance(network, Packaged):
        # On noise a text detector gives only zeros, which would check nothing.
        page = skimage.data.page() / np.float32(127.5) - 1
        rows, columns = network.shape[2:]
        x = np.broadcast_to(np.tile(page, (4, 4))[:rows, :columns], network.shape).copy()
        shutil.copy(network.path, model.onnx)
        (expected,) = as_written(model.onnx, [x])
    else:
        module, sample = network.seeded(), torch.randn(1, *network.shape)
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(module, (sample,), model.onnx, dynamo=False, opset_version=17)
            x, expected = sample.numpy(), module.double()(sample.double()).numpy()
    np.save(folder / "input", x)
    np.save(folder / "expected", expected)


def as_deployed(name: str) -> Model:
    """With "expected": PyTorch's result in float64, or that of ONNX Runtime without rewrites."""
    folder = BUILD / "models" / f"torch-{torch.__version__}" / f"{name}-deployed"
    return Model(name, cached(folder, partial(write_deployed, name)))


def for_training(name: str) -> Model:
    """With "expected", the loss of the second step."""
    return prepare(name, NETWORKS[name].training_batch, training=True)
