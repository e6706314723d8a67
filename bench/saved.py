"""Networks built with `nn` and written by `ft.save`, in ONNX Runtime beside PyTorch's export."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision

import faltung as ft
from faltung import nn

from . import exports, networks
from .contest import Entry, race
from .libraries import ONNX_RUNTIME
from .libraries.pytorch import restore
from .models import BUILD
from .report import Results, milliseconds, progress, table, times
from .timing import Settings
from .worker import Guest, Worker

NAMES = [*networks.DEFAULT, "small_cnn", "mobilenet_v3", "vit_small", "dynunet"]
TURN_SECONDS = 0.2
Step = Callable[..., Any]


def hard_gate(x: ft.Expr) -> ft.Expr:
    return ft.clip(x + 3, 0, 6) / 6


PLAIN: dict[str, Step] = {
    "ReLU": ft.relu,
    "ReLU6": lambda x: ft.clip(x, 0, 6),
    "GELU": ft.gelu,
    "SiLU": ft.silu,
    "Sigmoid": ft.sigmoid,
    "Hardsigmoid": hard_gate,
    "Hardswish": lambda x: x * hard_gate(x),
    "Dropout": lambda x: x,
    "Identity": lambda x: x,
    "Flatten": nn.Flatten(),
}
FUNCTIONS: dict[Any, Step] = {
    torch.flatten: lambda x, _axis: nn.Flatten()(x),
    torch.cat: lambda parts, dim: ft.concat(parts, dim),
    torch.permute: ft.transpose,
    torchvision.ops.stochastic_depth: lambda x, *_, **__: x,
    torch.nn.functional.adaptive_avg_pool2d: ft.adaptive_avg_pool,
    torch.nn.functional.layer_norm: lambda x, _shape, weight, bias, eps: ft.layer_norm(
        x, weight, bias, epsilon=eps
    ),
    "permute": ft.Expr.transpose,
    "sigmoid": ft.sigmoid,
    "mean": lambda x, axes, keepdim: ft.mean(x, axes, keepdims=keepdim),
    **{each: each for each in (operator.add, operator.mul)},
}


def twin(m: Any) -> Step:
    """The layer of `nn` that does what one of PyTorch's does, with its weights."""
    kind = type(m).__name__.removesuffix("2d").removesuffix("3d")
    if kind in PLAIN:
        return PLAIN[kind]
    if kind == "LeakyReLU":
        return lambda x: ft.leaky_relu(x, m.negative_slope)

    def conv(make: Any) -> nn.Layer:
        options = {
            "stride": m.stride,
            "padding": m.padding,
            "groups": m.groups,
            "bias": m.bias is not None,
        }
        layer: nn.Layer = make(
            m.in_channels, m.out_channels, m.kernel_size, rank=len(m.stride), **options
        )
        return layer

    makers: dict[str, Callable[[], nn.Layer]] = {
        "Conv": lambda: conv(nn.Conv),
        "ConvTranspose": lambda: conv(nn.ConvTranspose),
        "Linear": lambda: nn.Linear(m.in_features, m.out_features),
        "BatchNorm": lambda: nn.BatchNorm(m.num_features, epsilon=m.eps),
        "InstanceNorm": lambda: nn.InstanceNorm(m.num_features, affine=m.affine),
        "LayerNorm": lambda: nn.LayerNorm(m.normalized_shape, epsilon=m.eps),
        "MaxPool": lambda: nn.MaxPool(m.kernel_size, stride=m.stride, padding=m.padding),
        "AdaptiveAvgPool": lambda: nn.AdaptiveAvgPool(m.output_size),
    }
    layer = makers[kind]()
    if state := m.state_dict():
        layer.load_state_dict(state)
    return layer


def vision_transformer(m: Any, x: ft.Expr) -> ft.Expr:
    patches = twin(m.patch_embed.proj)(x).reshape(1, m.embed_dim, -1).transpose(0, 2, 1)
    x = ft.concat([m.cls_token.detach(), patches], 1) + m.pos_embed.detach().numpy()
    for block in m.blocks:
        attention, state = (
            nn.MultiheadAttention(m.embed_dim, block.attn.num_heads),
            block.attn.state_dict(),
        )
        attention.load_state_dict(
            {
                k.replace("qkv.", "in_proj_").replace("proj.", "out_proj."): v
                for k, v in state.items()
            }
        )
        x = x + attention(twin(block.norm1)(x))
        x = x + twin(block.mlp.fc2)(ft.gelu(twin(block.mlp.fc1)(twin(block.norm2)(x))))
    result: ft.Expr = twin(m.head)(twin(m.norm)(x)[:, 0])
    return result


def rebuilt(module: Any, x: ft.Expr) -> Any:
    """Follows the module's own forward pass, layer by layer."""
    if hasattr(module, "cls_token"):
        return vision_transformer(module, x)
    traced = torch.fx.symbolic_trace(module)
    values: dict[Any, Any] = {}
    for node in traced.graph.nodes:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "placeholder":
            values[node] = x
        elif node.op == "get_attr":
            values[node] = ft.parameter(
                operator.attrgetter(node.target)(traced).detach(), node.target
            )
        elif node.op == "call_module":
            values[node] = twin(traced.get_submodule(node.target))(*args)
        elif node.op != "output":
            values[node] = FUNCTIONS[node.target](*args, **kwargs)
    return args[0]


def run(settings: Settings, names: list[str]) -> Results:
    results: Results = {}
    rows = []
    for name in names or NAMES:
        progress(name)
        theirs = exports.for_inference(name)
        ours = dataclasses.replace(theirs, folder=BUILD / "saved")
        ours.folder.mkdir(exist_ok=True)
        np.save(ours.folder / "input", theirs.input())
        x = ft.input("x", theirs.input().shape)
        ft.save(ours.onnx, [x], [rebuilt(restore(theirs), x)])
        with Worker(ONNX_RUNTIME) as first, Worker(ONNX_RUNTIME) as second:
            entries = [Entry(worker, "default") for worker in (first, second)]
            for entry, model in zip(entries, (ours, theirs), strict=True):
                entry.worker.call(Guest.enter, "inference", model, settings.threads, entry.mode)
                entry.check(
                    entry.worker.call(Guest.result, entry.mode)[0], theirs.array("expected")
                )
            race(entries, settings.rounds, TURN_SECONDS * settings.pace)
        records = [entry.record() for entry in entries]
        results[name] = {"entries": records}
        rows.append(
            [
                networks.NETWORKS[name].title,
                times(records[1]["ms"] / records[0]["ms"]),
                *map(milliseconds, records),
            ]
        )
    table(["In ONNX Runtime", "Ratio", "From ft.save, ms", "From PyTorch, ms"], rows)
    return results
