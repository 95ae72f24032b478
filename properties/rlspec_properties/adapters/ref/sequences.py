"""The reference's frame stacks and slices, over its plain and its vector buffer."""

from typing import Any

import rlspec
from rlspec_properties.adapters.by_name import as_rows
from rlspec_properties.adapters.ref.vector import Steps
from rlspec_properties.chapters.sequence.protocol import (
    SequenceAdapter,
    SequenceSpec,
    SliceAdapter,
    StackAdapter,
)
from rlspec_properties.core.rows import Row, Rows


class Windows(SequenceAdapter):
    obs_depths = (0, 1, 2)

    def __init__(self, spec: SequenceSpec) -> None:
        self.window, self.buffer = spec.window, self.build(spec)

    def build(self, spec: SequenceSpec) -> Any:
        return rlspec.ReplayBuffer(spec.capacity, spec.seed)

    def add(self, row: Row) -> None:
        self.buffer.add(row)

    def extend(self, rows: Rows) -> None:
        self.buffer.extend(rows)

    def reset(self) -> None:
        self.buffer.reset()


class Stacks(Windows, StackAdapter):
    def stacks(self, count: int) -> Rows:
        batch, indices = self.buffer.sample(count)
        stacks = rlspec.frame_stacks(self.buffer, indices, self.window)
        return {"act": batch["act"], **as_rows(stacks)}


class Slices(Windows, SliceAdapter):
    def slices(self, count: int) -> Rows:
        slices = rlspec.sample_slices(self.buffer, count, self.window)
        return {**as_rows(slices.rows), "mask": slices.mask}


class VectorWindows(Steps, Windows):
    def build(self, spec: SequenceSpec) -> Any:
        return self.buffer_class(spec.capacity, spec.envs, spec.seed)


class VectorStacks(VectorWindows, Stacks):
    pass


class VectorSlices(VectorWindows, Slices):
    pass


SUBJECTS = {
    "frame_stacks": Stacks,
    "sample_slices": Slices,
    "VectorReplayBuffer+frame_stacks": VectorStacks,
    "VectorReplayBuffer+sample_slices": VectorSlices,
}
