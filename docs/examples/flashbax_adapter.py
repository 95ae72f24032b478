"""flashbax's item buffer, which is JAX. It needs `pip install flashbax`, and is not run in CI."""

from typing import Any

import flashbax
import jax
import numpy as np

from rlspec_properties import BufferAdapter, BufferSpec, Row, Rows


def _add(capacity: int, state: Any, row: Any) -> Any:
    return flashbax.make_item_buffer(capacity, 1, 1).add(state, row)


def _draw(capacity: int, count: int, state: Any, key: Any) -> Any:
    key, used = jax.random.split(key)
    return key, flashbax.make_item_buffer(capacity, 1, count).sample(state, used).experience


add, draw = jax.jit(_add, static_argnums=0), jax.jit(_draw, static_argnums=(0, 1))


class Adapter(BufferAdapter):
    typed = True
    oversamples = False
    extra_columns = True
    obs_depths = (0, 1, 2)

    @classmethod
    def stored_dtype(cls, key: str, given: np.dtype[Any]) -> np.dtype[Any]:
        stored: np.dtype[Any] = jax.dtypes.canonicalize_dtype(given)  # 32 bits, unless x64 is on
        return stored

    def __init__(self, spec: BufferSpec) -> None:
        self.capacity, self.key = spec.capacity, jax.random.key(spec.seed)
        self.state = flashbax.make_item_buffer(spec.capacity, 1, 1).init(dict(spec.example))

    def __len__(self) -> int:
        return self.capacity if self.state.is_full else int(self.state.current_index)

    def add(self, row: Row) -> None:
        self.state = add(self.capacity, self.state, dict(row))

    def sample(self, count: int) -> Rows:
        self.key, drawn = draw(self.capacity, count, self.state, self.key)
        return {key: jax.tree.map(np.asarray, column) for key, column in drawn.items()}
