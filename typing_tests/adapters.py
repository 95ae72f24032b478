"""Adapters with right and wrong signatures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, assert_type

from hypothesis.strategies import SearchStrategy

from rlspec_properties import (
    BufferAdapter,
    BufferSpec,
    ConverterAdapter,
    Row,
    Rows,
    SavingAdapter,
    StackAdapter,
    strategies,
)
from rlspec_properties.testing import conformance_tests


class Right(BufferAdapter):
    seeding = "global"
    obs_depths = (0, 1)

    def __init__(self, spec: BufferSpec) -> None:
        assert_type(spec.capacity, int)

    def __len__(self) -> int:
        raise NotImplementedError

    def add(self, row: Row) -> None: ...

    def sample(self, count: int) -> Rows:
        raise NotImplementedError


class Wrong(Right):
    seeding = "numpy"  # type: ignore[assignment]

    def add(self, obs: object, act: object) -> None: ...  # type: ignore[override]

    def sample(self, count: int) -> tuple[Rows, list[int]]:  # type: ignore[override]
        raise NotImplementedError


class Saved(Right, SavingAdapter):
    save_formats = ("pickle", "hdf5")
    rows_only = ("hdf5",)

    def save(self, way: str, folder: Path) -> bytes:
        raise NotImplementedError

    def restore(self, saved: bytes) -> None: ...  # type: ignore[override]


class Stacked(StackAdapter):
    padding = "zeros"  # type: ignore[assignment]

    def __init__(self, spec: BufferSpec) -> None:
        assert_type(spec.window, int)


class Unfinished(ConverterAdapter):
    def to_torch(self, batch: Any) -> Any: ...  # type: ignore[override]


Unfinished()  # type: ignore[abstract]
assert_type(conformance_tests(Right, only="buffer", device="sim"), Callable[..., None])
assert_type(strategies.histories(), SearchStrategy[strategies.History])
