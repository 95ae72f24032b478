"""Offline algorithms, and the way to make one from an off-policy algorithm."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

from rlspec.algorithm import Algorithm, OffPolicyAlgorithm, Stats, nearly_equal, require_rows
from rlspec.batch import Batch
from rlspec.buffer import Indices, ReplayBuffer
from rlspec.leaves import Array
from rlspec.prioritized import PrioritizedReplayBuffer
from rlspec.processed import ProcessedBuffer, seams_of


class OfflineAlgorithm(Algorithm[Stats]):
    """Learns from data that no longer changes."""

    @abstractmethod
    def process_buffer(self, buffer: ReplayBuffer) -> ReplayBuffer:
        """Return the buffer to update from, given one with the data."""


class OfflineAlgorithmFromOffPolicyAlgorithm(OfflineAlgorithm[Stats], OffPolicyAlgorithm[Stats]):
    """Makes an off-policy algorithm offline, by moving its preprocessing ahead of all updates.

    List it first among the bases. It has no constructor, so `nn.Module` is initialised once.
    """

    not_saved: Collection[str] = ("_accepted",)

    _is_fitted = False
    # The `_fingerprint` of each buffer that is known to match this algorithm's preprocessing.
    _accepted: frozenset[tuple[object, bytes]] = frozenset()

    def process_buffer(self, buffer: ReplayBuffer) -> ProcessedBuffer:
        """Return a new, read-only buffer: all rows, after one call of `_preprocess_batch`.

        Args:
            buffer: The data, which is not changed. It may not be prioritised.
        """
        if isinstance(buffer, PrioritizedReplayBuffer):
            raise TypeError("processing would drop the priorities: put buffer[:] in a ReplayBuffer")
        require_rows(buffer)
        with self._all_or_nothing():  # data that is refused must not set any statistics
            self._note_training()
            if not self._is_fitted:
                self._fit(buffer)
                self._is_fitted = True
            batch, indices = buffer.sample(0)
            rows = super()._preprocessed(batch, buffer, indices)
            self._require_learnable(rows)

        hook_classes = self._overriders("_preprocess_batch")
        processed = ProcessedBuffer(rows, self._preprocessing(), seams_of(buffer), hook_classes)
        self._accepted = frozenset([self._fingerprint(processed)])
        return processed

    def _fit(self, buffer: ReplayBuffer) -> None:
        """Compute statistics for the other hooks, once, from the first buffer that is processed."""

    def update(self, buffer: ReplayBuffer, sample_size: int | None) -> Stats:
        """Learn from one sample of a processed buffer.

        Args:
            buffer: The result of `process_buffer`, here or where preprocessing is the same.
            sample_size: How many to draw. 0 takes all, oldest first, and `None` all, shuffled.
        """
        if not isinstance(buffer, ProcessedBuffer):
            raise ValueError("this buffer is unprocessed: update from process_buffer(buffer)")
        difference = self._other_setting(buffer) or self._other_column(buffer)
        if difference:
            raise ValueError(
                f"this buffer was processed with another {difference}: process it again"
            )
        return super().update(buffer, sample_size)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self._accepted = frozenset()  # the state may have brought other statistics

    def _preprocessed(
        self, batch: Batch[Array], buffer: ReplayBuffer, indices: Indices
    ) -> Batch[Array]:
        return batch  # `process_buffer` has done the work

    def _other_setting(self, buffer: ProcessedBuffer) -> str | None:
        """Name a setting that was not the same when the buffer was processed."""
        own, theirs = self._preprocessing(), buffer.preprocessing
        for name in own | theirs:
            if own.get(name) != theirs.get(name):
                return name
        if buffer.hook_classes not in (None, self._overriders("_preprocess_batch")):
            return "_preprocess_batch"
        return None

    def _other_column(self, buffer: ProcessedBuffer) -> str | None:
        """Name a hook that would prepare the buffer's rows otherwise.

        A processed buffer still has the raw rows, so they are prepared again and compared. That is
        done once for a buffer that this algorithm has not just processed itself.
        """
        fingerprint = self._fingerprint(buffer)
        if fingerprint in self._accepted:
            return None
        indices = buffer.sample_indices(0)
        for key, own_column in self._prepare(buffer.get(indices, "obs"), buffer, indices).items():
            if not nearly_equal(buffer.prepared(key), own_column):
                return "_observe" if key.startswith("obs") else "_reward"
        self._accepted |= {fingerprint}
        return None

    def _fingerprint(self, buffer: ProcessedBuffer) -> tuple[object, bytes]:
        """Return a value that changes with the buffer's rows, and with what `_observe` does."""
        first_obs = buffer.get([0], "obs")
        return buffer.token, self._observe(first_obs).tobytes()
