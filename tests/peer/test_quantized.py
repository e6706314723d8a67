"""Other tools' quantised files run on integers, and our own quantiser beats theirs."""

import warnings

import pytest
import torch
import torchvision
from torch.ao import quantization

import faltung as ft
from bench import accuracy
from bench.networks import export
from bench.quantizers import as_written, by_nncf
from bench.timing import relative_error


def check_runs_on_integers(path, x, unquantized=0):
    function = ft.load(path).compile()
    layers = [step for step in function.steps(x) if step.op in ("conv", "matmul")]
    in_float = [step.detail for step in layers if "int32 sums" not in step.detail]
    assert len(in_float) == unquantized
    assert all("no DequantizeLinear gives the input" in detail for detail in in_float)
    assert function.verify(x).ok
    assert relative_error(function(x)[0], as_written(path, [x])[0]) < 0.1


@pytest.mark.parametrize("name", accuracy.PRETRAINED)
def test_our_quantiser_has_less_error_than_the_peers(name, tmp_path):
    record = accuracy.compare(name, tmp_path)
    print(record)
    assert accuracy.share_of_best_peer(record, "error") <= 0.8


@pytest.mark.parametrize("preset", ["mixed", "performance"])
def test_a_file_from_nncf(preset, rng, tmp_path):
    torch.manual_seed(0)
    network, xs = torchvision.models.mobilenet_v2(), rng.standard_normal((8, 1, 3, 96, 96), "f4")
    for _ in range(30):  # settles the norms' statistics
        network(torch.from_numpy(xs[:, 0]))
    export(network.eval(), torch.from_numpy(xs[0]), tmp_path / "float.onnx")
    by_nncf(tmp_path / "float.onnx", xs, tmp_path / "int8.onnx", preset)
    check_runs_on_integers(tmp_path / "int8.onnx", xs[0])


@pytest.mark.parametrize("kind", ["converted", "fake"])
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_a_file_from_pytorch(name, kind, rng, tmp_path):
    torch.manual_seed(0)
    network = getattr(torchvision.models.quantization, name)()
    xs = torch.from_numpy(rng.standard_normal((8, 3, 64, 64), "f4"))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for _ in range(30):
            network(xs)
        network.eval().fuse_model()
        if kind == "converted":
            network.qconfig = quantization.get_default_qconfig("x86")
            quantization.prepare(network, inplace=True)(xs)
            quantization.convert(network, inplace=True)
        else:
            network.qconfig = quantization.QConfig(
                activation=quantization.default_fake_quant,
                weight=quantization.default_per_channel_weight_fake_quant,
            )
            quantization.prepare_qat(network.train(), inplace=True).eval()(xs)
            network.apply(quantization.disable_observer)
        torch.onnx.export(
            network, (xs[:1],), tmp_path / "int8.onnx", dynamo=False, opset_version=17
        )
    # Before conversion, PyTorch leaves the mean that the classifier reads in float.
    check_runs_on_integers(tmp_path / "int8.onnx", xs[:1].numpy(), unquantized=kind == "fake")
