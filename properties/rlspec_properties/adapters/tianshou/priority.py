"""Tianshou's prioritised buffers."""

import numpy as np
from tianshou import data

from rlspec_properties.adapters.tianshou import Buffer
from rlspec_properties.adapters.tianshou.vector import Vector, seeded
from rlspec_properties.chapters.priority.protocol import (
    PriorityAdapter,
    PrioritySpec,
    PriorityVectorAdapter,
    PriorityVectorSpec,
)
from rlspec_properties.core.arrays import Array


class Priorities(PriorityAdapter):
    buffer: data.PrioritizedReplayBuffer
    epsilon = float(np.finfo(np.float32).eps)
    absolute = True

    def update(self, index: Array, priorities: Array) -> None:
        self.buffer.update_weight(index, priorities)


class Prioritized(Buffer, Priorities):
    weights_over = "batch"
    load = PriorityAdapter.load  # from_data has no place for the exponents

    def __init__(self, spec: PrioritySpec) -> None:
        self.seed = spec.seed
        self.buffer = data.PrioritizedReplayBuffer(
            spec.capacity, spec.alpha, spec.beta, **seeded(spec.seed)
        )


class PrioritizedVector(Vector, Priorities, PriorityVectorAdapter):
    """With `weight_norm` off, so that the two subjects try both ways of dividing weights."""

    def __init__(self, spec: PriorityVectorSpec) -> None:
        settings = {"alpha": spec.alpha, "beta": spec.beta, "weight_norm": False}
        self.buffer = data.PrioritizedVectorReplayBuffer(
            spec.capacity, spec.envs, **settings, **seeded(spec.seed)
        )


SUBJECTS = {
    "PrioritizedReplayBuffer": Prioritized,
    "PrioritizedVectorReplayBuffer(weight_norm=False)": PrioritizedVector,
}
