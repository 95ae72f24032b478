"""The typed fields that an update reads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rlspec.batch import Batch
from rlspec.leaves import Array, leaf_to_torch

# Where a preprocessed batch has each field, and the column that it stems from.
_SOURCES = {
    ("prepared", "obs"): "obs",
    ("act",): "act",
    ("prepared", "rew_sum"): "rew",
    ("prepared", "discount"): "discount",
    ("prepared", "obs_bootstrap"): "obs_next",
}


class Importance(NamedTuple):
    """What a prioritised sample asks: that the loss be weighted, and the errors reported."""

    weight: Tensor
    set_priorities: Callable[[Tensor], None]


@dataclass(frozen=True)
class Transitions:
    """Preprocessed rows. The target of a row is `rew_sum + discount * V(obs_bootstrap)`.

    There is no field for V, nor for the target: both move with the target networks, so every
    update computes them afresh.
    """

    obs: Tensor
    act: Tensor
    rew_sum: Tensor
    discount: Tensor
    obs_bootstrap: Tensor
    importance: Importance | None = None

    @classmethod
    def from_batch(cls, batch: Batch[Array], dtype: torch.dtype, device: torch.device) -> Self:
        """Move each column that an update needs, once, out of a preprocessed batch."""
        require_in_range(batch, dtype)

        def moved(*path: str) -> Tensor:
            return leaf_to_torch(batch.leaf(*path), dtype, device, copy=False)

        return cls(
            obs=moved("prepared", "obs"),
            act=moved("act"),
            rew_sum=moved("prepared", "rew_sum"),
            discount=moved("prepared", "discount"),
            obs_bootstrap=moved("prepared", "obs_bootstrap"),
        )


def require_in_range(batch: Batch[Array], dtype: torch.dtype) -> None:
    """Refuse a value that overflows `dtype`, or whose square would in a loss or in Adam."""
    squarable = math.sqrt(torch.finfo(torch.promote_types(dtype, torch.float32)).max)
    limit = min(torch.finfo(dtype).max, squarable)
    for path, key in _SOURCES.items():
        if not (size := magnitude(batch.leaf(*path))) <= limit:
            raise ValueError(f"key {key!r} reaches {size:g}; networks in {dtype} take {limit:g}")


def magnitude(values: Array) -> float:
    """The largest absolute value, found without a copy."""
    return max(float(values.real.max(initial=0)), -float(values.real.min(initial=0)))


def finite(key: str, values: Array) -> Array:
    """Return `values`, unless one of them would spread NaN through the weights."""
    if not np.isfinite(values).all():
        raise ValueError(f"key {key!r} holds NaN or infinity")
    return values
