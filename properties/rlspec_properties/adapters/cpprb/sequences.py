"""cpprb's two ways to store a frame once. It takes stacks with the frames along the last axis."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, ClassVar

import cpprb
import numpy as np

from rlspec_properties.adapters.cpprb import Buffer, declared
from rlspec_properties.chapters.sequence.protocol import SequenceSpec, StackAdapter
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Row, Rows

FRAMES = {"obs": "obs", "obs_next": "next_obs"}  # `next_of` prescribes the name


def as_columns(rows: Rows) -> dict[str, Array]:
    axis = np.ndim(rows["rew"])
    stacks = {name: np.moveaxis(rows[key], axis, -1) for key, name in FRAMES.items()}
    return {**{key: column for key, column in rows.items() if key not in FRAMES}, **stacks}


class Compressed(Buffer, StackAdapter):
    options: ClassVar[dict[str, Any]]
    given_stacks = True
    keeps_evicted = True
    extra_columns = False

    def __init__(self, spec: SequenceSpec) -> None:
        self.example, self.window = spec.example, spec.window
        stack = np.stack([spec.example["obs"]] * spec.window)
        columns = declared(as_columns({**spec.example, "obs": stack, "obs_next": stack}))
        if "next_of" in self.options:
            del columns["next_obs"]
        self.buffer = cpprb.ReplayBuffer(spec.capacity, columns, **self.options)

    def add(self, row: Row) -> None:
        super().add(as_columns(row))

    def extend(self, rows: Rows) -> None:
        """One call for each episode, since it must be told where they end."""
        ends = rows["terminated"] | rows["truncated"]
        for start, stop in pairwise(sorted({0, *np.flatnonzero(ends) + 1, len(ends)})):
            self.buffer.add(**as_columns({key: rows[key][start:stop] for key in rows}))
            if ends[stop - 1]:
                self.buffer.on_episode_end()

    def stacks(self, count: int) -> Rows:
        return self._stacked(self.buffer.sample(count))

    def _stacked(self, columns: Mapping[str, Array]) -> Rows:
        shape = (len(columns["act"]), *self.example["obs"].shape, self.window)
        stacks = {k: np.moveaxis(columns[name].reshape(shape), -1, 1) for k, name in FRAMES.items()}
        others = {key: column for key, column in columns.items() if key not in FRAMES.values()}
        return {**super()._shaped(others), **stacks}

    def _shaped(self, columns: dict[str, Array]) -> Rows:
        rows = self._stacked(columns)
        return {**rows, **{key: rows[key][:, -1] for key in FRAMES}}


class NextOf(Compressed):
    options: ClassVar[dict[str, Any]] = {"next_of": "obs"}


class StackCompress(Compressed):
    options: ClassVar[dict[str, Any]] = {"stack_compress": ["obs", "next_obs"]}


class Both(Compressed):
    options: ClassVar[dict[str, Any]] = {"next_of": "obs", "stack_compress": "obs"}


SUBJECTS = {
    "ReplayBuffer(next_of)": NextOf,
    "ReplayBuffer(stack_compress)": StackCompress,
    "ReplayBuffer(next_of, stack_compress)": Both,
}
