"""Off-policy and offline algorithms, and the way from the first to the second.

             Algorithm
            /         \\
    OfflineAlgorithm   OffPolicyAlgorithm
            \\         /              \\
    OfflineAlgorithmFromOffPolicy…    TD3
                       \\             /
                            TD3BC
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass, replace
from typing import Any, ClassVar, Generic, NoReturn, TypeVar

import numpy as np
import torch
from torch import nn

from rlspec.batch import Batch, Tree
from rlspec.buffer import Indices, ReplayBuffer
from rlspec.columns import Columns, as_arrays
from rlspec.leaves import Array, leaf_to_torch
from rlspec.prioritized import PrioritizedReplayBuffer
from rlspec.returns import n_step_windows
from rlspec.settings import non_negative, whole_number
from rlspec.transitions import Importance, Transitions, finite, require_in_range

Stats = TypeVar("Stats")


class Algorithm(nn.Module, ABC, Generic[Stats]):
    """Samples, preprocesses and learns, on the device and in the dtype of its parameters."""

    uses_priorities: ClassVar[bool] = False  # whether it heeds `Transitions.importance`

    def __init__(self, *, seed: int) -> None:
        super().__init__()
        self._generator = np.random.default_rng(whole_number("seed", seed, minimum=0))

    def update(self, buffer: ReplayBuffer, sample_size: int | None) -> Stats:
        """Learn from one sample, which the algorithm's own generator draws."""
        _require_rows(buffer)
        if isinstance(buffer, PrioritizedReplayBuffer) and not self.uses_priorities:
            raise TypeError(f"{type(self).__name__} would ignore a prioritised buffer's weights")
        batch, indices = buffer.sample(sample_size, self._generator)
        parameter = next(self.parameters())
        like = parameter.dtype, parameter.device
        rows = Transitions.from_batch(self._preprocess_batch(batch, buffer, indices), *like)
        if isinstance(buffer, PrioritizedReplayBuffer):
            importance = Importance(
                leaf_to_torch(batch.leaf("weight"), *like, copy=False),
                lambda errors: buffer.update_weight(indices, errors.to("cpu", torch.float64)),
            )
            rows = replace(rows, importance=importance)
        return self._update_with_batch(rows)

    @abstractmethod
    def _preprocess_batch(
        self, batch: Batch[Array], buffer: ReplayBuffer, indices: Indices
    ) -> Batch[Array]:
        """Add what `Transitions` needs. This may depend on the data, and never on a network."""

    @abstractmethod
    def _update_with_batch(self, batch: Transitions) -> Stats:
        """Step the networks."""


class OffPolicyAlgorithm(Algorithm[Stats]):
    """Learns from a buffer that may still grow, and so preprocesses at every update."""

    def __init__(self, *, gamma: float, n_step_return_horizon: int, seed: int) -> None:
        super().__init__(seed=seed)
        self.gamma = non_negative("gamma", gamma, maximum=1)
        self.n_step_return_horizon = whole_number(
            "n_step_return_horizon", n_step_return_horizon, minimum=1
        )

    def _preprocess_batch(
        self, batch: Batch[Array], buffer: ReplayBuffer, indices: Indices
    ) -> Batch[Array]:
        finite("act", batch.leaf("act"))
        windows = n_step_windows(buffer, indices, self.gamma, self.n_step_return_horizon)
        obs_bootstrap = finite("obs_next", buffer.get(windows.last, "obs_next"))
        prepared = {
            "rew_sum": finite("rew", windows.rew_sum),
            "discount": windows.discount,
            "obs_bootstrap": self._observe(obs_bootstrap),
            "obs": self._observe(finite("obs", batch.leaf("obs"))),
        }
        return as_arrays(Batch(batch, prepared=prepared))

    def _observe(self, obs: Array) -> Array:
        """Return observations as the networks see them."""
        return obs

    def _preprocessing(self) -> dict[str, object]:
        """Return everything besides the data on which `_preprocess_batch` depends."""
        return {"gamma": self.gamma, "n_step_return_horizon": self.n_step_return_horizon}


class OfflineAlgorithm(Algorithm[Stats]):
    """Learns from data that no longer changes."""

    @abstractmethod
    def process_buffer(self, buffer: ReplayBuffer) -> ReplayBuffer:
        """Return the buffer to update from."""


class OfflineAlgorithmFromOffPolicyAlgorithm(OfflineAlgorithm[Stats], OffPolicyAlgorithm[Stats]):
    """Makes an off-policy algorithm offline, by moving its preprocessing ahead of all updates.

    List it first among the bases. It has no constructor, so `nn.Module` is initialised once.
    """

    def process_buffer(self, buffer: ReplayBuffer) -> ReplayBuffer:
        """Return a new, read-only buffer: the same rows, with a `prepared` column added."""
        _require_rows(buffer)
        if isinstance(buffer, PrioritizedReplayBuffer):
            raise TypeError("processing would drop the priorities: put buffer[:] in a ReplayBuffer")
        batch, indices = buffer.sample(0)
        rows = super()._preprocess_batch(batch, buffer, indices)
        require_in_range(rows, next(self.parameters()).dtype)
        seams = np.flatnonzero(np.isin(indices[:-1], buffer._newest()))
        return ProcessedBuffer(rows, self._preprocessing(), seams.tolist())

    def update(self, buffer: ReplayBuffer, sample_size: int | None) -> Stats:
        """Learn from one sample of the buffer that `process_buffer` returned."""
        if not isinstance(buffer, ProcessedBuffer):
            raise ValueError("this buffer is unprocessed: update from process_buffer(buffer)")
        for name, value in self._preprocessing().items():
            if buffer.preprocessing.get(name) != value:
                raise ValueError(f"this buffer was processed with another {name}: process it again")
        return super().update(buffer, sample_size)

    def _preprocess_batch(
        self, batch: Batch[Array], buffer: ReplayBuffer, indices: Indices
    ) -> Batch[Array]:
        return batch


class ProcessedBuffer(ReplayBuffer):
    """Preprocessed rows. It refuses writes, which would leave its neighbours' windows stale.

    `seams` are the rows after which another environment's rows begin.
    """

    _seams: Sequence[int] = ()  # for a pickle that has none

    def __init__(
        self, rows: Batch[Array], preprocessing: dict[str, object], seams: Sequence[int] = ()
    ) -> None:
        super().__init__(len(rows))
        self._columns = Columns(rows)  # nobody else holds them, so no copy
        self._written = len(rows)
        self._seams = seams
        self.preprocessing = preprocessing

    def _newest(self) -> Indices:
        return np.array([*self._seams, len(self) - 1])

    def _adjacent(self, indices: Indices, step: int) -> Indices:
        others = super()._adjacent(indices, step)
        return np.where(np.isin(np.minimum(indices, others), self._seams), indices, others)

    def _settings(self) -> dict[str, object]:
        given: dict[str, Any] = self.preprocessing
        plain = {name: asdict(v) if is_dataclass(type(v)) else v for name, v in given.items()}
        own = {"kind": "ProcessedBuffer", "seams": list(self._seams)}
        return {**super()._settings(), **own, **plain}

    @classmethod
    def from_data(cls, **columns: object) -> NoReturn:
        raise TypeError("a processed buffer comes from process_buffer alone")

    def _refuse(self) -> NoReturn:
        raise TypeError("a processed buffer is read-only: change its source and process that again")

    def add(self, row: Tree) -> NoReturn:
        self._refuse()

    def extend(self, rows: Tree) -> NoReturn:
        self._refuse()

    def set_batch(self, batch: Tree) -> NoReturn:
        self._refuse()

    def end_episodes(self) -> NoReturn:
        self._refuse()

    def reset(self) -> NoReturn:
        self._refuse()


def _require_rows(buffer: ReplayBuffer) -> None:
    if len(buffer) == 0:
        raise ValueError("cannot learn from an empty buffer")
