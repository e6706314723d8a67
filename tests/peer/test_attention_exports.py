"""Attention becomes one step, however PyTorch's two exporters spell it."""

import pytest
import torch
from timm.models.swin_transformer import SwinTransformerBlock
from torch.nn.functional import scaled_dot_product_attention
from zoo import EXPORTERS, export

import faltung as ft
from bench.timing import TOLERANCE, relative_error

LENGTH, HEADS, WIDTH = 64, 4, 32


class Heads(torch.nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend, self.qkv = attend, torch.nn.Linear(WIDTH, 3 * WIDTH)
        self.bias = torch.nn.Parameter(torch.randn(HEADS, LENGTH, LENGTH))
        self.register_buffer("seen", torch.rand(LENGTH, LENGTH) < 0.7)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return self.attend(self, q, k, v).transpose(1, 2).flatten(2)


class Multihead(torch.nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, need_weights=False)[0]


FORMS = {
    "plain": lambda m, q, k, v: scaled_dot_product_attention(q, k, v),
    "causal": lambda m, q, k, v: scaled_dot_product_attention(q, k, v, is_causal=True),
    "bool mask": lambda m, q, k, v: scaled_dot_product_attention(q, k, v, m.seen),
    "float mask": lambda m, q, k, v: scaled_dot_product_attention(q, k, v, m.bias, scale=0.2),
    "scale before": lambda m, q, k, v: (q * 0.3 @ k.transpose(2, 3) + m.bias).softmax(-1) @ v,
    "scale after": lambda m, q, k, v: (
        (q @ k.transpose(2, 3) / 3).masked_fill(~m.seen, -1e4).softmax(-1) @ v
    ),
}
MODULES = {
    **{name: lambda form=form: Heads(form) for name, form in FORMS.items()},
    "MultiheadAttention": lambda: Multihead(WIDTH, HEADS, batch_first=True),
    "shifted windows": lambda: torch.nn.Sequential(
        torch.nn.Unflatten(1, (8, 8)),
        SwinTransformerBlock(WIDTH, (8, 8), HEADS, window_size=4, shift_size=2),
    ),
}


@pytest.mark.parametrize("free_axes", [(), (0,)])
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODULES)
def test_it_is_recognised(name, exporter, free_axes, tmp_path):
    torch.manual_seed(0)
    module, x = MODULES[name]().eval(), torch.randn(3, LENGTH, WIDTH)
    export(module, x, tmp_path / "model.onnx", exporter, free_axes)
    function = ft.load(tmp_path / "model.onnx").compile()
    assert relative_error(function(x)[0], module(x).detach().numpy()) < TOLERANCE
    ops = [step.op for step in function.steps(x)]
    assert (ops.count("attention"), ops.count("softmax")) == (1, 0)
