"""The reference's buffer for several environments."""

from typing import Any

import rlspec
from rlspec_properties.adapters.ref import Buffer, Returns
from rlspec_properties.chapters.vector.protocol import (
    VectorAdapter,
    VectorReturnsAdapter,
    VectorReturnsSpec,
    VectorSpec,
    VectorWritingAdapter,
)
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Rows


class Steps(VectorWritingAdapter):
    buffer: Any
    buffer_class: Any = rlspec.VectorReplayBuffer
    # It takes one step at a time.
    extend, load = VectorWritingAdapter.extend, VectorWritingAdapter.load

    def add_to(self, rows: Rows, envs: Array) -> None:
        self.buffer.add(rows, envs)


class Vector(Steps, Buffer, VectorAdapter):
    def __init__(self, spec: VectorSpec) -> None:
        self.buffer = self.buffer_class(spec.capacity, spec.envs, spec.seed)


class VectorReturns(Steps, Returns, VectorReturnsAdapter):
    def __init__(self, spec: VectorReturnsSpec) -> None:
        self.spec, self.buffer = spec, self.buffer_class(spec.capacity, spec.envs, spec.seed)


SUBJECTS = {"VectorReplayBuffer": Vector, "VectorReplayBuffer+n_step_windows": VectorReturns}
