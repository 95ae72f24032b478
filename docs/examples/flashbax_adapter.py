"""flashbax's item buffer, which is JAX. It needs `pip install flashbax`, and is not run in CI."""

from typing import Any

import flashbax
import jax
import numpy as np

from rlspec_properties import BufferAdapter, BufferSpec, Row, Rows


class Adapter(BufferAdapter):
    typed = True
    extra_columns = True
    obs_depths = (0, 1, 2)

    @classmethod
    def stored_dtype(cls, key: str, given: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(jax.dtypes.canonicalize_dtype(given))  # 32 bits, unless x64 is on

    def __init__(self, spec: BufferSpec) -> None:
        self.capacity, self.key = spec.capacity, jax.random.key(spec.seed)
        self.state = self._buffer(1).init(dict(spec.example))

    def _buffer(self, count: int) -> Any:
        return flashbax.make_item_buffer(self.capacity, 1, count)

    def __len__(self) -> int:
        return self.capacity if self.state.is_full else int(self.state.current_index)

    def add(self, row: Row) -> None:
        self.state = self._buffer(1).add(self.state, dict(row))

    def sample(self, count: int) -> Rows:
        self.key, key = jax.random.split(self.key)
        rows: Rows = jax.tree.map(
            np.asarray, self._buffer(count).sample(self.state, key).experience
        )
        return rows
