import numpy as np
import torch

import rlspec
from rlspec import ReplayBuffer, Transitions
from rlspec.algorithm import ProcessedBuffer
from rlspec_properties.adapters import ref
from tests.specimen import behind, breaks

offline = behind(ref.Offline, "algorithm_class")


class CachesReturns(rlspec.TD3BC):
    """Preprocesses the bootstrap value too, with the targets as they are at the start."""

    def process_buffer(self, buffer):
        data = super().process_buffer(buffer)
        rows = Transitions.from_batch(data[:], torch.float32, torch.device("cpu"))
        data._columns.arrays.prepared.rew_sum[:] = self._target(rows).numpy()
        data._columns.arrays.prepared.discount[:] = 0
        return data


@breaks("offline.fresh-targets", "returns are cached")
@breaks("offline.equals-off-policy", "is off")
class FrozenOffline(ref.Offline):
    algorithm_class = CachesReturns


@breaks("td3.fixed-point", "actual:   Q = 1.2")
class FrozenLearner(ref.TD3BC):
    algorithm_class = CachesReturns


@breaks("offline.once", "after updates")
@offline
class PreprocessesAgain(ref.CountingTD3BC):
    def _preprocess_batch(self, batch, buffer, indices):
        return ref.CountingTD3._preprocess_batch(self, batch, buffer, indices)


@breaks("offline.rows-aligned", "the processed rows")
@offline
class KeepsStorageOrder(rlspec.TD3BC):
    def process_buffer(self, buffer):
        data = super().process_buffer(buffer)
        return ProcessedBuffer(data[np.argsort(buffer.sample_indices(0))], data.preprocessing)


class TooShort(ProcessedBuffer):
    def add(self, row):
        self._columns.arrays.act[len(self)] = row["act"]


@breaks("offline.rows-aligned", "IndexError")
@offline
class HasNoRoomToGrow(rlspec.TD3BC):
    def process_buffer(self, buffer):
        data = super().process_buffer(buffer)
        return TooShort(data[:], data.preprocessing)


@breaks("offline.source-untouched", "after processing the source")
class SharesItsWritePosition(ref.Offline):
    def add(self, which, row):
        if which == "processed":
            self.buffers["source"]._written += 1
        super().add(which, row)


@breaks("offline.source-untouched", "the source's next sample")
@offline
class SharesItsGenerator(rlspec.TD3BC):
    def process_buffer(self, buffer):
        data = super().process_buffer(buffer)
        data._generator = buffer._generator
        return data


@breaks("offline.equals-off-policy", "is off")
@offline
class FollowsWindowsInStorageOrder(rlspec.TD3BC):
    def process_buffer(self, buffer):
        return super().process_buffer(ReplayBuffer.from_data(**buffer[np.arange(len(buffer))]))


@breaks("offline.single-init", "is not registered once")
class InitialisesTwice(ref.Offline):
    def __init__(self, spec, capacity):
        super().__init__(spec, capacity)
        policy = self.algorithm.policy
        torch.nn.Module.__init__(self.algorithm)
        self.algorithm.policy = policy
