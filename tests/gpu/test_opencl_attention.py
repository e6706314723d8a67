"""Attention on a GPU takes its queries in blocks."""

import numpy as np
import pytest

import faltung as ft


def spelled(q, k, v):
    return ft.softmax(q @ ft.swapaxes(k, -1, -2) / 4) @ v


def with_gradients(q, k, v):
    y = ft.attention(q, k, v, causal=True)
    return [y, *ft.grad(ft.sum(ft.sin(y)), [q, k, v])]


def with_masks(q, k, v):
    return [ft.attention(q, k, v, mask=mask) for mask in (k[:, None, :, 0] > 0, k[:, None, :, 1])]


BUILDERS = pytest.mark.parametrize("build", [ft.attention, spelled, with_gradients, with_masks])
INPUTS = [ft.input(name, (2, "n", 4)) for name in "qkv"]


@BUILDERS
def test_memory_does_not_grow_with_the_square_of_the_length(build):
    f, length = ft.function(INPUTS, build(*INPUTS), device="opencl"), 30_000
    memory = f.memory(*np.zeros((3, 2, length, 4), np.float32))
    assert memory.arena + memory.weights < 2 * length**2 * 4 / 15


@BUILDERS
def test_blocks_give_the_cpus_results(build, rng):
    arrays = rng.standard_normal((3, 2, 3001, 4), np.float32)
    f = ft.function(INPUTS, build(*INPUTS), device="opencl")
    assert "attention_in_blocks" in f.rewrites(*arrays)
    np.testing.assert_allclose(f(*arrays), ft.function(INPUTS, build(*INPUTS))(*arrays), 1e-4, 1e-4)
