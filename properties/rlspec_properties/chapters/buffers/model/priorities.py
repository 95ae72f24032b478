"""The priorities of a buffer, as a dict, and what follows from them in float64."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlspec_properties.chapters.buffers.protocol import Declared
from rlspec_properties.core.arrays import Array

FIRST = 1.0
TOLERANCE = 1e-4  # of a weight, for libraries that compute in float32


class Priorities:
    def __init__(self, alpha: float, beta: float, declared: type[Declared]) -> None:
        self.alpha, self.beta, self.declared = alpha, beta, declared
        self.reset()

    def reset(self) -> None:
        self.of: dict[int, float] = {}  # each live row; never changed in place
        self.promised: dict[int, float] = {}  # to rows that wait; nor is this
        self.top = FIRST
        self.updated = False
        self.certain = True
        self.choices: list[dict[int, float]] = []  # while not certain: each may be right

    def update(self, priorities: Mapping[int, float]) -> None:
        self.of = self.of | {row: abs(priority) for row, priority in priorities.items()}
        self.top = max(self.top, *map(abs, priorities.values()))
        self.updated, self.choices = True, []

    def leave_open(self, row: int, priorities: Sequence[float]) -> None:
        """This row may have any of these priorities."""
        self.certain, self.choices = False, [{row: priority} for priority in priorities]

    def promise(self, rows: range) -> None:
        """These rows will have the largest priority as it is now."""
        of_all_time = self.declared.new_priority == "of all time"
        top = self.top if of_all_time else max(self.of.values(), default=FIRST)
        self.promised = self.promised | dict.fromkeys(rows, top)

    def follow(self, live: list[int]) -> None:
        """These are the live rows now."""
        if list(self.of) == live:
            return
        top, self.choices = self.top, []
        if self.declared.new_priority == "in the buffer":
            top = max(self.of.values(), default=FIRST)
            # Nothing says whether a row that is being overwritten still counts.
            staying = max((self.of[row] for row in live if row in self.of), default=FIRST)
            new = [row for row in live if row not in self.of]
            if self.certain and staying != top and len(new) == 1:
                self.leave_open(new[0], (staying, top))
            self.certain &= staying == top
        self.of = {row: self.of.get(row, self.promised.get(row, top)) for row in live}

    def masses(self) -> Array:
        """Of the live rows, oldest first."""
        return np.asarray((np.array([*self.of.values()]) + self.declared.epsilon) ** self.alpha)

    def least(self, ranks: Array) -> float:
        """The mass whose weight is 1 in a sample of these rows."""
        masses = self.masses()
        return float((masses[ranks] if self.declared.weights_over == "batch" else masses).min())

    def weights(self, ranks: Array) -> Array:
        return np.asarray((self.least(ranks) / self.masses()[ranks]) ** self.beta)

    def tolerance(self) -> float:
        """Libraries differ on whether the first priority is 1 with ε or without."""
        return TOLERANCE + (self.declared.epsilon if FIRST in self.of.values() else 0)
