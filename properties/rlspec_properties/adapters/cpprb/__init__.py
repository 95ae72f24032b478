"""cpprb, whose columns are flat and declared beforehand."""

from collections.abc import Callable
from typing import Any, ClassVar

import cpprb
import numpy as np

from rlspec_properties.chapters.buffer.protocol import BufferAdapter, BufferSpec
from rlspec_properties.chapters.returns.protocol import ReturnsAdapter, ReturnsSpec
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.declarations import Seeding
from rlspec_properties.core.rows import Row, Rows


def declared(example: Row) -> dict[str, Any]:
    return {
        key: {"shape": value.shape or 1, "dtype": value.dtype} for key, value in example.items()
    }


class Buffer(BufferAdapter):
    seeding: ClassVar[Seeding] = "global"
    typed = True
    extra_columns = True

    def __init__(self, spec: BufferSpec) -> None:
        self.example = spec.example
        self.buffer = cpprb.ReplayBuffer(spec.capacity, declared(spec.example))

    def __len__(self) -> int:
        return int(self.buffer.get_stored_size())

    def add(self, row: Row) -> None:
        self.buffer.add(**row)
        if row["terminated"] or row["truncated"]:
            self.buffer.on_episode_end()

    def extend(self, rows: Rows) -> None:
        self.buffer.add(**rows)

    def reset(self) -> None:
        self.buffer.clear()

    def sample(self, count: int) -> Rows:
        return self._shaped(self.buffer.sample(count))

    def contents(self) -> Rows:
        return self._shaped(self.buffer.get_all_transitions())

    def shuffled(self) -> Rows:
        return self._shaped(self.buffer.get_all_transitions(shuffle=True))

    def _shaped(self, columns: dict[str, Array]) -> Rows:
        return {key: c.reshape(len(c), *self.example[key].shape) for key, c in columns.items()}


class Returns(ReturnsAdapter):
    seeding = "global"

    @classmethod
    def held_back(cls, horizon: int) -> int:
        return horizon - 1

    def __init__(self, spec: ReturnsSpec) -> None:
        self.discount = spec.gamma**spec.horizon  # it documents one fixed γ^N for all rows
        n_step = {"size": spec.horizon, "gamma": spec.gamma, "rew": "rew", "next": "next_obs"}
        self.buffer = cpprb.ReplayBuffer(
            spec.capacity, declared(renamed(spec.example)), Nstep=n_step
        )

    def add(self, row: Row) -> None:
        self.buffer.add(**renamed(row))
        if row["terminated"] or row["truncated"]:
            self.buffer.on_episode_end()

    def reset(self) -> None:
        self.buffer.clear()

    def targets(self, value: Callable[[Array], Array], draws: int) -> tuple[Array, ...]:
        rows = self.buffer.get_all_transitions()
        bootstrap = (1 - rows["done"][:, 0]) * self.discount * value(rows["next_obs"])
        return rows["act"], rows["rew"][:, 0] + bootstrap, rows["obs"]


def renamed(row: Row) -> Row:
    """`done` masks the bootstrap, so a time limit only ends the episode, as its docs describe."""
    kept = {key: row[key] for key in ("obs", "act", "rew")}
    return {**kept, "next_obs": row["obs_next"], "done": np.float32(row["terminated"])}


SUBJECTS = {"ReplayBuffer": Buffer, "ReplayBuffer(Nstep)": Returns}
