"""The episodes in a ring, and the windows that they have, as lists of row numbers."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

from rlspec_properties.chapters.buffer.model import Ring
from rlspec_properties.chapters.sequence.protocol import SequenceAdapter
from rlspec_properties.chapters.vector.model import Rings

Steps: TypeAlias = tuple[int, ...]


class Episodes:
    """A view of a ring as it is now. Of `declared`, only the declarations are read."""

    def __init__(self, ring: Ring, window: int, declared: type[SequenceAdapter]) -> None:
        self.ring, self.window, self.declared = ring, window, declared
        self.live = set(ring.live())
        lanes: Sequence[Sequence[int]]
        lanes = ring.rows if isinstance(ring, Rings) else [range(len(ring.ends))]
        pairs = (pair for lane in lanes for pair in pairwise(lane))
        self.previous = {row: before for before, row in pairs if not ring.ends[before]}

    def as_lived(self, row: int) -> Steps:
        """The window that ends at this row, as the environment went through it."""
        steps = [row]
        while len(steps) < self.window and steps[-1] in self.previous:
            steps.append(self.previous[steps[-1]])
        return tuple(reversed(steps))

    def as_held(self, row: int) -> Steps:
        """As much of that window as the buffer still has."""
        return tuple(filter(self.holds, self.as_lived(row)))

    def holds(self, row: int) -> bool:
        if self.declared.keeps_evicted:
            return 0 <= row < len(self.ring.ends)
        return row in self.live

    def situation(self, row: int) -> str:
        """What is hard about the window that ends at this row."""
        lived = self.as_lived(row)
        if not self.live.issuperset(lived):
            return "after an eviction"
        return "early in an episode" if len(lived) < self.window else "within an episode"

    def breach(self, before: int, row: int) -> str:
        """Why one row cannot follow the other in a slice, if it cannot."""
        if self.previous.get(row) == before:
            return ""
        if isinstance(self.ring, Rings) and self.ring.env_of(before) != self.ring.env_of(row):
            return "joins two environments"
        if self.ring.ends[before] and before < row:
            return "joins two episodes"
        if row < before:
            return "runs back, as across the write head"
        return "repeats a step" if row == before else "skips a step"

    @cached_property
    def runs(self) -> list[list[int]]:
        """The live rows of each episode."""
        run_of: dict[int, list[int]] = {}
        for row in sorted(self.live):
            run_of[row] = run_of.get(self.previous.get(row, -1), [])
            run_of[row].append(row)
        return [run for row, run in run_of.items() if run[0] == row]

    @cached_property
    def chances(self) -> dict[int, float]:
        """The chance of each window that can be drawn, by its last row."""
        groups = [sorted(self.live)]
        if self.declared.drawn == "by episode":
            groups = [[*filter(self.is_full, run)] or run[-1:] for run in self.runs]
        if self.declared.drops_short:
            groups = [[*filter(self.is_full, group)] for group in groups]
        groups = [group for group in groups if group]
        return {row: 1 / len(groups) / len(group) for group in groups for row in group}

    def is_full(self, row: int) -> bool:
        return len(self.as_held(row)) == self.window

    def enough_draws(self) -> int:
        """So many draws miss one of the windows with probability under 1e-13."""
        return math.ceil((math.log(len(self.chances)) + 30) / min(self.chances.values()))

    def to_be_reached(self) -> set[int]:
        """The live rows, less those that it declares to drop."""
        if not self.declared.drops_short:
            return self.live
        return {row for run in self.runs if self.is_full(run[-1]) for row in run}
