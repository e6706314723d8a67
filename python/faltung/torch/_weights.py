"""An inference graph's weights as Faltung's parameters, which are packed only when they change.

A tensor's version misses writes through `.data`, and a batch norm's updates of its statistics. So
the storage is marked as copy-on-write, with no other owner. Any write takes that mark off, and
copies nothing.
"""

import threading
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

import faltung as ft

from ._aten import DTYPES

View = tuple[int, Any, tuple[int, ...], Any]


@dataclass(eq=False)
class Weight:
    parameter: ft.Parameter
    version: int
    is_current: bool = True


@dataclass
class Storage:
    weights: dict[View, Weight] = field(default_factory=dict)
    can_be_marked: bool = True


_lock = threading.Lock()
_storages = WeakIdKeyDictionary()


def _values(tensor: Any) -> Any:
    # NumPy would take the mark off the tensor itself.
    return tensor.detach().clone(memory_format=torch.contiguous_format).numpy()


def _watch(tensor: Any) -> Storage:
    storage: Storage | None = _storages.get(tensor.untyped_storage())
    if storage is None:
        storage = _storages[tensor.untyped_storage()] = Storage()
    elif torch._C._is_cow_tensor(tensor):
        return storage
    for weight in storage.weights.values():
        weight.is_current = False
    if storage.can_be_marked:
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:  # PyTorch does not own the memory, as in a mapped file
            storage.can_be_marked = False
    return storage


def weight_of(tensor: Any) -> Weight:
    """It has the tensor's present values. Every graph that reads the tensor gets the same one."""
    view = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    version = 0 if tensor.is_inference() else tensor._version
    with _lock:
        weights = _watch(tensor).weights
        if view not in weights:
            weights[view] = Weight(
                ft.parameter(_values(tensor), dtype=DTYPES[tensor.dtype]), version
            )
        weight = weights[view]
        if not weight.is_current or weight.version != version:
            known = torch.from_dlpack(ft.Tensor(weight.parameter.value))
            if not torch.equal(tensor, known):
                weight.parameter.value = _values(tensor)
            weight.is_current, weight.version = True, version
        return weight
