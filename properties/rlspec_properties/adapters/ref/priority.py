"""The reference's prioritised buffer."""

import rlspec
from rlspec_properties.adapters.ref import Buffer
from rlspec_properties.chapters.priority.protocol import PriorityAdapter, PrioritySpec
from rlspec_properties.core.arrays import Array


class Prioritized(Buffer, PriorityAdapter):
    buffer_class = rlspec.PrioritizedReplayBuffer
    epsilon = 1e-8
    load = PriorityAdapter.load  # from_data has no place for the exponents

    def __init__(self, spec: PrioritySpec) -> None:
        self.buffer = self.buffer_class(spec.capacity, spec.alpha, spec.beta, spec.seed)

    def update(self, index: Array, priorities: Array) -> None:
        self.buffer.update_weight(index, priorities)


SUBJECTS = {"PrioritizedReplayBuffer": Prioritized}
