"""A consumer's code, which is type-checked and never run.

Each misuse has a coded ignore, which strict mode rejects once nothing is wrong on its line.
"""

from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlspec import Batch, BatchProtocol, Leaf, ReplayBuffer, to_numpy, to_torch

Array = NDArray[Any]


def takes_tensors(batch: Batch[Tensor]) -> None: ...


def correct_use() -> None:
    mixed = Batch(a=np.ones(3), c={"d": torch.ones(3)})
    assert_type(mixed, Batch[Leaf])
    mixed.to_torch_(torch.float32, device=0)
    mixed.to_numpy_()

    tensors = mixed.to_torch(device=torch.device("cpu"))
    takes_tensors(tensors)
    assert_type(Batch.to_torch(mixed), Batch[Tensor])
    assert_type(tensors.leaf("c", "d"), Tensor)
    assert_type(tensors.a, Tensor)
    assert_type(tensors[np.arange(2)], Batch[Tensor])
    assert_type(tensors.to_numpy(), Batch[Array])
    assert_type(Batch(tensors), Batch[Leaf])

    protocol: BatchProtocol = mixed
    protocol.to_torch_()
    protocol.to_numpy().to_torch(torch.float16)

    assert_type(to_torch(np.ones(1)), Tensor)
    assert_type(to_torch({"a": 1}), Batch[Tensor])
    assert_type(to_numpy(tensors), Batch[Array])
    assert_type(to_numpy(1.5), Array)

    buffer = ReplayBuffer(8, seed=0)
    buffer.add(mixed)
    assert_type(buffer.sample(None), tuple[Batch[Array], NDArray[np.int64]])
    assert_type(buffer.sample(32)[0].to_torch().obs.shape, torch.Size)


def misuse(mixed: Batch[Leaf], buffer: ReplayBuffer) -> None:
    mixed.to_troch()  # type: ignore[operator]
    mixed.to_torch().to_numpy_()  # type: ignore[misc]
    mixed.to_numpy().to_torch_()  # type: ignore[misc]
    _: BatchProtocol = mixed.to_torch()  # type: ignore[assignment]
    mixed.to_torch().update(a=np.ones(1))  # type: ignore[misc]
    mixed.to_torch_().to_numpy()  # type: ignore[attr-defined, func-returns-value]
    mixed.to_torch().a = np.ones(1)  # type: ignore[attr-defined]
    mixed.to_torch(np.float32)  # type: ignore[arg-type]
    takes_tensors(mixed)  # type: ignore[arg-type]
    takes_tensors(buffer.sample(4)[0])  # type: ignore[arg-type]
    buffer.sample(0.5)  # type: ignore[arg-type]
