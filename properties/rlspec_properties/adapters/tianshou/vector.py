"""Tianshou's buffer for several environments."""

from typing import Any

from tianshou import data

from rlspec_properties.adapters.tianshou import Buffer, Returns
from rlspec_properties.chapters.vector.protocol import (
    VectorAdapter,
    VectorReturnsAdapter,
    VectorReturnsSpec,
    VectorSpec,
)
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Rows


def seeded(seed: int) -> dict[str, int]:
    """These classes hand their keywords on to `ReplayBuffer`, which took no seed at first."""
    return {"random_seed": seed} if Buffer.seeding == "own" else {}


class Vector(Buffer, VectorAdapter):
    extend, load = VectorAdapter.extend, VectorAdapter.load  # it takes one step at a time

    def __init__(self, spec: VectorSpec) -> None:
        self.buffer = data.VectorReplayBuffer(spec.capacity, spec.envs, **seeded(spec.seed))

    def add_to(self, rows: Rows, envs: Array) -> None:
        self.buffer.add(data.Batch(dict(rows)), envs)


class VectorReturns(Returns, VectorReturnsAdapter):
    extend, load = VectorAdapter.extend, VectorAdapter.load
    store: Any

    def __init__(self, spec: VectorReturnsSpec) -> None:
        self.spec, self.store = spec, Vector(spec)

    def add_to(self, rows: Rows, envs: Array) -> None:
        self.store.add_to(rows, envs)


SUBJECTS = {"VectorReplayBuffer": Vector, "VectorReplayBuffer+compute_nstep_return": VectorReturns}
