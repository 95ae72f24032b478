"""d3rlpy's frame stacks and trajectories, both of which are cut from whole episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from d3rlpy import dataset

from rlspec_properties.adapters.d3rlpy import Episodes
from rlspec_properties.chapters.sequence.protocol import (
    SequenceAdapter,
    SequenceSpec,
    SliceAdapter,
    StackAdapter,
)
from rlspec_properties.core.rows import Rows


def shaped(column: Any, example: Any, *axes: int) -> Any:
    """It joins the frames of a stack along their first axis."""
    if isinstance(example, Mapping):
        pairs = zip(example.items(), column, strict=True)
        return {key: shaped(leaf, like, *axes) for (key, like), leaf in pairs}
    return column.reshape(len(column), *axes, *example.shape)


class Windows(Episodes, SequenceAdapter):
    obs_depths = (0, 1)
    keeps_evicted = True

    @classmethod
    def stored_dtype(cls, key: str, given: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(np.float32)  # of every mini-batch


class Stacks(Windows, StackAdapter):
    padding = 0

    def __init__(self, spec: SequenceSpec) -> None:
        self.window = spec.window
        self.build(spec, dataset.FrameStackTransitionPicker(spec.window))

    def stacks(self, count: int) -> Rows:
        batch, example = self.buffer.sample_transition_batch(count), self.spec.example
        return {
            "act": shaped(batch.actions, example["act"]),
            "obs": shaped(batch.observations, example["obs"], self.window),
            "obs_next": shaped(batch.next_observations, example["obs"], self.window),
        }


class Slices(Windows, SliceAdapter):
    def __init__(self, spec: SequenceSpec) -> None:
        self.window = spec.window
        self.build(spec, dataset.BasicTransitionPicker())

    def slices(self, count: int) -> Rows:
        batch = self.buffer.sample_trajectory_batch(count, self.window)
        columns = {
            "obs": batch.observations,
            "act": batch.actions,
            "rew": batch.rewards,
            "terminated": batch.terminals,
        }
        rows = {k: shaped(v, self.spec.example[k], self.window) for k, v in columns.items()}
        return {**rows, "mask": batch.masks}


SUBJECTS = {"FrameStackTransitionPicker": Stacks, "BasicTrajectorySlicer": Slices}
