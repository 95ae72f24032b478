"""Copying conversion of anything that a batch can hold."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias, overload

import numpy as np
import torch
from torch import Tensor

from rlspec.batch import Batch, Tree
from rlspec.leaves import Array, Device, Leaf, as_leaf, leaf_to_numpy, leaf_to_torch

Numbers: TypeAlias = Leaf | complex | np.number | np.bool_ | Sequence[complex | Leaf]


@overload
def to_torch(
    value: Tree, dtype: torch.dtype | None = ..., device: Device = ...
) -> Batch[Tensor]: ...
@overload
def to_torch(value: Numbers, dtype: torch.dtype | None = ..., device: Device = ...) -> Tensor: ...
@overload
def to_torch(value: None, dtype: torch.dtype | None = ..., device: Device = ...) -> None: ...
def to_torch(
    value: "Tree | Numbers | None", dtype: torch.dtype | None = None, device: Device = "cpu"
) -> Batch[Tensor] | Tensor | None:
    """Copy a mapping or batch into a batch of tensors, and anything else into a tensor.

    Args:
        value: An array, tensor or number, a list of these to stack, a mapping, a batch or `None`.
        dtype: The dtype of every result, or `None` to keep each leaf's own.
        device: The device of every result.
    """
    if isinstance(value, Mapping | Batch):
        return Batch(value).to_torch(dtype, device)
    device = torch.device(device)
    if value is None:
        return None
    return leaf_to_torch(_stacked(value), dtype, device, copy=True)


@overload
def to_numpy(value: Tree) -> Batch[Array]: ...
@overload
def to_numpy(value: Numbers) -> Array: ...
@overload
def to_numpy(value: None) -> None: ...
def to_numpy(value: "Tree | Numbers | None") -> Batch[Array] | Array | None:
    """Copy a mapping or batch into a batch of arrays, and anything else into an array.

    Args:
        value: An array, tensor or number, a list of these to stack, a mapping, a batch or `None`.
    """
    if isinstance(value, Mapping | Batch):
        return Batch(value).to_numpy()
    if value is None:
        return None
    return leaf_to_numpy(_stacked(value), copy=True)


def _stacked(value: Numbers) -> Leaf:
    """Return one leaf. torch stacks a list of tensors, which may need grad or be on a device."""
    if isinstance(value, list | tuple) and value and all(isinstance(x, Tensor) for x in value):
        return torch.stack(value)
    return as_leaf(value)
