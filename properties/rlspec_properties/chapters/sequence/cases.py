"""Histories of a buffer that gives stacks or slices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from rlspec_properties.chapters.buffer.cases import History
from rlspec_properties.chapters.vector.cases import VectorHistory
from rlspec_properties.core.case import fewer


@dataclass(frozen=True, repr=False)
class SequenceHistory(History):
    window: int = 3

    def simpler(self) -> Iterator[Self]:
        yield from super().simpler()
        yield from (replace(self, window=window) for window in fewer(self.window, 2))

    def __str__(self) -> str:
        return f"a window of {self.window}, {super().__str__()}"


@dataclass(frozen=True, repr=False)
class SequenceVectorHistory(SequenceHistory, VectorHistory):
    pass
