"""Histories of a prioritised buffer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from rlspec_properties.chapters.buffer.cases import History, Step
from rlspec_properties.chapters.vector.cases import VectorHistory
from rlspec_properties.core.case import Case, fewer


@dataclass(frozen=True, repr=False)
class Prioritize(Step):
    """Give the live rows these priorities in turn, oldest first, with one update.

    With `ranks`, only the rows of those ages get one. 0 is the oldest, and ranks wrap round.
    """

    values: tuple[float, ...]
    ranks: tuple[int, ...] = ()

    def apply(self, played: Any) -> None:
        live = played.ring.live()
        ranks = self.ranks or range(len(live))
        if live:
            values = np.resize(self.values, len(ranks)).tolist()
            chosen = {live[rank % len(live)]: v for rank, v in zip(ranks, values, strict=True)}
            played.prioritize(chosen)

    def simpler(self) -> Iterator["Prioritize"]:
        for at in range(len(self.values)) if len(self.values) > 1 else ():
            values, ranks = self.values, self.ranks
            yield Prioritize(values[:at] + values[at + 1 :], ranks[:at] + ranks[at + 1 :])
        rounded = tuple(float(f"{value:.1g}") for value in self.values)
        if rounded != self.values:
            yield replace(self, values=rounded)

    def __str__(self) -> str:
        values = ", ".join(f"{value:g}" for value in self.values)
        rows = f"the rows of rank {list(self.ranks)} by age" if self.ranks else "all rows, in turn,"
        return f"give {rows} the priorities {values}"


@dataclass(frozen=True, repr=False)
class Churn(Step):
    """Update every row many times, to priorities up to `top`, and at last to ones near 1."""

    times: int
    top: float

    def apply(self, played: Any) -> None:
        live, generator = played.ring.live(), np.random.default_rng(0)
        index = played.locate(live)
        for exponents in (*generator.random((self.times, len(live))), np.zeros(len(live))):
            values = self.top**exponents * (1 + np.arange(len(live)) % 3)
            played.update(live, index, values.tolist())

    def simpler(self) -> Iterator["Churn"]:
        yield from (replace(self, times=times) for times in fewer(self.times, 1))

    def __str__(self) -> str:
        return f"update all rows {self.times} times to priorities up to {self.top:g}, then near 1"


@dataclass(frozen=True, repr=False)
class PriorityHistory(History):
    alpha: float = 1.0
    beta: float = 1.0

    def simpler(self) -> Iterator[Self]:
        yield from super().simpler()
        yield from self.with_defaults("alpha", "beta")

    def __str__(self) -> str:
        return f"α {self.alpha:g}, β {self.beta:g}, {super().__str__()}"


@dataclass(frozen=True, repr=False)
class PriorityVectorHistory(PriorityHistory, VectorHistory):
    pass


@dataclass(frozen=True, repr=False)
class OddUpdate(Case):
    """After a history, an update that a careful caller would not make."""

    history: History
    flaw: Literal["negative", "nan", "short", "stale"]

    def __str__(self) -> str:
        flaws = {
            "negative": "with a negative priority",
            "nan": "with a priority of NaN",
            "short": "all rows with only two priorities",
            "stale": "at an index from before a reset",
        }
        return f"{self.history}; update {flaws[self.flaw]}"
