"""PyTorch's strides, as an order of axes in memory."""

import math
from typing import Any

import torch

Order = tuple[int, ...]


def hint(size: Any) -> Any:
    """The value that a symbolic number had when it was traced."""
    return (
        size.node.hint if isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) else size
    )


def memory_order(x: Any) -> Order:
    """The axes of a tensor, from that with the largest stride."""
    if type(x) is torch.Tensor and x.is_contiguous():
        return tuple(range(x.ndim))
    strides = [hint(stride) or math.inf for stride in x.stride()]
    return tuple(sorted(range(x.ndim), key=lambda axis: (-strides[axis], hint(x.shape[axis]) == 1)))


def inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))
