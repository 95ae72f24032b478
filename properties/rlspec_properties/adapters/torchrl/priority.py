"""TorchRL's prioritised sampler, whose trees are compiled for one release of torch."""

from functools import cache
from typing import Any

import torch
from torchrl import data

from rlspec_properties.adapters.torchrl import Buffer, as_rows
from rlspec_properties.chapters.priority.protocol import PriorityAdapter, PrioritySpec
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Rows
from rlspec_properties.core.verdicts import NotOffered


@cache
def trees_load() -> bool:
    try:
        data.PrioritizedSampler(1, 1.0, 1.0)
    except RuntimeError as error:
        if "not available" not in str(error):
            raise
        return False
    return True


class Prioritized(Buffer, PriorityAdapter):
    epsilon = 1e-8
    shuffled = PriorityAdapter.shuffled  # that is another sampler's

    def __init__(self, spec: PrioritySpec) -> None:
        if not trees_load():
            raise NotOffered(f"its compiled trees do not load under torch {torch.__version__}")
        super().__init__(spec)

    def build(self, spec: Any) -> Any:
        within = self.new_priority == "in the buffer"
        sampler = data.PrioritizedSampler(
            spec.capacity, spec.alpha, spec.beta, max_priority_within_buffer=within
        )
        storage = data.LazyTensorStorage(spec.capacity, device=spec.device)
        return data.ReplayBuffer(storage=storage, sampler=sampler, generator=self.generator)

    def sample(self, count: int) -> Rows:
        steps, info = self.buffer.sample(count, return_info=True)
        weight = info["priority_weight" if "priority_weight" in info else "_weight"]
        return {**as_rows(steps), "index": info["index"], "weight": weight}

    def update(self, index: Array, priorities: Array) -> None:
        self.buffer.update_priority(torch.from_numpy(index), torch.from_numpy(priorities))


class WithinBuffer(Prioritized):
    new_priority = "in the buffer"


SUBJECTS = {
    "PrioritizedSampler": Prioritized,
    "PrioritizedSampler(max_priority_within_buffer)": WithinBuffer,
}
