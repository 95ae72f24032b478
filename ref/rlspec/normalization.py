"""Observation normalisation, as in TD3+BC."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rlspec.leaves import Array


@dataclass(frozen=True)
class Normalization:
    """(s − mean) / (std + 1e-3), with the population's standard deviation.

    The statistics are plain numbers, so they compare with == and pass the default `torch.load`.

    Attributes:
        shape: The shape of one observation.
        mean: The mean of each of its elements, flattened.
        std: Their standard deviations.
    """

    shape: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def fit(cls, obs: Array) -> Self:
        """Return the statistics of `obs`, which has one observation in each row."""
        flat = obs.reshape(len(obs), -1)
        mean = flat.mean(axis=0, dtype=np.float64)
        std = flat.std(axis=0, dtype=np.float64)
        if not np.isfinite(std).all():
            raise ValueError("key 'obs' holds NaN or infinity, or is too large to normalise")
        return cls(obs.shape[1:], tuple(mean.tolist()), tuple(std.tolist()))

    def __call__(self, obs: Array) -> Array:
        """Return a normalised copy of one observation, or of a batch of them."""
        leading_axes = obs.ndim - len(self.shape)
        if obs.shape[leading_axes:] != self.shape:
            raise ValueError(f"expected observations of shape {self.shape}, got {obs.shape}")
        result = obs.astype(np.promote_types(obs.dtype, np.float32))
        result -= np.reshape(self.mean, self.shape)
        result /= np.reshape(self.std, self.shape) + 1e-3
        return result
