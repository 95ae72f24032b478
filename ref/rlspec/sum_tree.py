"""The tree with which a prioritised buffer draws its rows."""

import math

import numpy as np

from rlspec.buffer import Indices
from rlspec.leaves import Array

# numpy is quicker with a few wide levels than with many narrow ones.
FAN_OUT = 16
MAX_ROOTS = 4096


class SumTree:
    """Draws slots in proportion to their priorities, in logarithmic time. An unset slot has 0.

    A node has the sum and the least of its children, computed afresh so that sums never drift.

    Args:
        size: The number of slots.
    """

    def __init__(self, size: int) -> None:
        self._sums: list[Array] = []  # by level, from the slots up to the roots
        while size > MAX_ROOTS:
            size = math.ceil(size / FAN_OUT)
            self._sums.append(np.zeros(size * FAN_OUT))
        self._sums.append(np.zeros(size))
        self._minima = [np.full_like(level, np.inf) for level in self._sums]

    @property
    def priorities(self) -> Array:
        return self._sums[0]

    def least(self) -> float:
        """Return the smallest priority that has been set."""
        return float(self._minima[-1].min())

    def set(self, slots: Indices, priorities: Array | float) -> None:
        """Give each slot its priority, and compute the nodes above it again."""
        self._sums[0][slots] = priorities
        self._minima[0][slots] = self._sums[0][slots]  # a repeated slot gets the same value in both
        nodes = slots
        for level in range(1, len(self._sums)):
            parent_count = len(self._sums[level - 1]) // FAN_OUT
            # Given more nodes than there are parents, it is less work to compute every parent once.
            nodes = nodes // FAN_OUT if len(nodes) < parent_count else np.arange(parent_count)
            self._sums[level][nodes] = _children(self._sums[level - 1], nodes).sum(axis=1)
            self._minima[level][nodes] = _children(self._minima[level - 1], nodes).min(axis=1)

    def draw(self, count: int, generator: np.random.Generator) -> Indices:
        """Draw `count` slots, each by choosing a root and then a child at every level.

        Every choice takes a new random number, so that rounding cannot lead to an empty node.
        """
        edges = self._sums[-1].cumsum()
        nodes: Indices = edges.searchsorted(generator.random(count) * edges[-1], side="right")
        for level in reversed(self._sums[:-1]):
            edges = _children(level, nodes).cumsum(axis=1)
            points = generator.random((count, 1)) * edges[:, -1:]
            nodes = nodes * FAN_OUT + (edges > points).argmax(axis=1)
        return nodes


def _children(level: Array, parents: Indices) -> Array:
    """Return a row for each parent, with the values that its children have in `level`."""
    return level.reshape(-1, FAN_OUT).take(parents, axis=0)
