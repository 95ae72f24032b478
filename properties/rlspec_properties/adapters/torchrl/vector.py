"""TorchRL's two-dimensional storage, which has an axis of environments and one of time."""

from typing import Any

import torch
from torchrl import data

from rlspec_properties.adapters.torchrl import Buffer, as_rows, as_steps
from rlspec_properties.chapters.buffer.protocol import BufferSpec
from rlspec_properties.chapters.vector.protocol import VectorAdapter
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Rows


class Vector(Buffer, VectorAdapter):
    buffer_class: Any = data.TensorDictReplayBuffer

    def build(self, spec: BufferSpec) -> Any:
        storage = data.LazyTensorStorage(spec.capacity, device=spec.device, ndim=2)
        return self.buffer_class(storage=storage, generator=self.generator)

    def extend(self, rows: Rows) -> None:
        self.buffer.extend(as_steps(rows).transpose(0, 1))  # as a collector gives them

    def sample(self, count: int) -> Rows:
        steps, info = self.buffer.sample(count, return_info=True)
        index = info["index"]
        return {
            **as_rows(steps),
            "index": torch.stack(index, -1) if isinstance(index, tuple) else index,
        }

    def contents(self) -> Rows:
        return as_rows(self.buffer[:].reshape(-1))

    def get(self, index: Array) -> Rows:
        time, env = torch.from_numpy(index).unbind(-1)  # an index is in the storage's order
        return as_rows(self.buffer[env, time])


class PlainVector(Vector):
    buffer_class = data.ReplayBuffer


SUBJECTS = {"TensorDictReplayBuffer(ndim=2)": Vector, "ReplayBuffer(ndim=2)": PlainVector}
