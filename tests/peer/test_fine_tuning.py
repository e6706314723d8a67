"""A ResNet-18 that PyTorch exported trains as it does there."""

import warnings

import numpy as np
import onnxruntime
import pytest
import timm
import torch

import faltung as ft
from bench.networks import NETWORKS, export
from bench.timing import TOLERANCE, relative_error

RATE, SHAPE = 1e-3, (3, 64, 64)
# The flags that docs/onnx.md gives.
KEEP_BATCH_NORM = {
    "dynamo": {"dynamo": True, "optimize": False},
    "torchscript": {
        "dynamo": False,
        "training": torch.onnx.TrainingMode.TRAINING,
        "do_constant_folding": False,
    },
}


@pytest.mark.parametrize("exporter", KEEP_BATCH_NORM)
def test_ten_sgd_steps_follow_pytorch(exporter, rng, tmp_path):
    network, path = NETWORKS["resnet18"].seeded().train(), tmp_path / "model.onnx"
    for layer in network.modules():
        if hasattr(layer, "momentum"):
            layer.momentum = 0.1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.randn(1, *SHAPE),)
        torch.onnx.export(network, example, path, verbose=False, **KEEP_BATCH_NORM[exporter])
    model = ft.load(path)
    # Tracing in training mode moves the statistics.
    state = {**model.parameters, **model.statistics}
    tensors = {k: v for k, v in network.state_dict().items() if "num_batches" not in k}
    assert state.keys() == tensors.keys()
    for name in model.statistics:
        tensors[name].copy_(torch.tensor(state[name].value))

    x, labels = ft.input("x", (8, *SHAPE)), ft.input("labels", (8,), "int64")
    loss = ft.mean(ft.cross_entropy(model(x, training=True)[0], labels))
    weights = list(model.parameters.values())
    updates = [(w, w - RATE * g) for w, g in zip(weights, ft.grad(loss, weights), strict=True)]
    step = ft.function([x, labels], loss, updates=updates)
    optimizer = torch.optim.SGD(network.parameters(), RATE)

    losses, errors = [], []
    for _ in range(10):
        images, classes = rng.standard_normal((8, *SHAPE), np.float32), rng.integers(0, 10, 8)
        optimizer.zero_grad()
        logits = network(torch.tensor(images))
        expected = torch.nn.functional.cross_entropy(logits, torch.tensor(classes))
        expected.backward()
        optimizer.step()
        losses.append(step(images, classes))
        errors.append(abs(losses[-1] - expected.item()))
    print(f"\n{exporter}: the losses differ by {errors[0]:.1e}, then {errors[-1]:.1e}", end=" ")
    assert errors[0] < 1e-4
    assert max(errors) < 2e-2
    assert losses[0] - losses[-1] > 0.2, "the steps must matter more than the tolerance"

    model.with_free_batch().save(path)
    session = onnxruntime.InferenceSession(path)
    (logits,) = session.run(None, {model.inputs[0].name: images})
    assert relative_error(logits, network.eval()(torch.tensor(images)).detach().numpy()) < 2e-2


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_default_export_takes_a_new_head_and_any_batch(exporter, rng, tmp_path):
    network = NETWORKS["resnet18"].seeded()
    path = export(network, torch.zeros(1, *SHAPE), tmp_path / "model.onnx", exporter)
    model = ft.load(path).with_head(10).with_free_batch()
    weight, bias = (model.parameters[name].value for name in model.head().parameters)
    network.fc.weight.data, network.fc.bias.data = torch.tensor(weight), torch.tensor(bias)
    images = rng.standard_normal((3, *SHAPE), np.float32)
    expected = network(torch.tensor(images)).detach().numpy()
    assert relative_error(model.compile()(images)[0], expected) < TOLERANCE


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", ["convnext_tiny", "vit_small_patch16_224"])
def test_a_network_with_layer_norms_takes_any_batch(name, exporter, rng, tmp_path):
    torch.manual_seed(0)
    network = timm.create_model(name).eval()
    # Layer scales and class tokens start near zero, which would hide them.
    for weights in network.parameters():
        weights.data += 0.02 * torch.randn_like(weights)
    model = ft.load(export(network, torch.zeros(1, 3, 224, 224), tmp_path / "model.onnx", exporter))
    assert model.inputs[0].shape[0] == 1
    assert model.takes_any_batch
    assert model.head().classes == 1000
    images = rng.standard_normal((3, 3, 224, 224), np.float32)
    with torch.no_grad():
        expected = network(torch.tensor(images)).numpy()
    error = relative_error(model.with_free_batch().compile()(images)[0], expected)
    print(f"\n{name}, {exporter}: {error:.1e} at batch 3", end=" ")
    assert error < TOLERANCE
