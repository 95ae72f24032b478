"""cpprb's prioritised buffer."""

import cpprb

from rlspec_properties.adapters.cpprb import Buffer, declared
from rlspec_properties.chapters.priority.protocol import PriorityAdapter, PrioritySpec
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Rows


class Prioritized(Buffer, PriorityAdapter):
    seeding = "none"
    epsilon = 1e-4
    stratified = True

    def __init__(self, spec: PrioritySpec) -> None:
        self.example, self.beta = spec.example, spec.beta
        self.buffer = cpprb.PrioritizedReplayBuffer(
            spec.capacity, declared(spec.example), alpha=spec.alpha
        )

    def sample(self, count: int) -> Rows:
        columns = self.buffer.sample(count, self.beta)
        own = {"index": columns.pop("indexes"), "weight": columns.pop("weights")}
        return {**self._shaped(columns), **own}

    def update(self, index: Array, priorities: Array) -> None:
        self.buffer.update_priorities(index, priorities)


SUBJECTS = {"PrioritizedReplayBuffer": Prioritized}
