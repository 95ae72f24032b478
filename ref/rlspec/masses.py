"""Drawing slots in proportion to their masses, in logarithmic time."""

import numpy as np

from rlspec.buffer import Indices
from rlspec.leaves import Array

FAN_OUT = 16
MAX_ROOTS = 4096


class MassTree:
    """Levels of nodes, the slots first. A node has the sum and the least of its children.

    Nodes are computed afresh from their children, so sums never drift. An unset slot has no mass.
    """

    def __init__(self, size: int) -> None:
        self._sums: list[Array] = []
        while size > MAX_ROOTS:
            size = -(-size // FAN_OUT)
            self._sums.append(np.zeros(size * FAN_OUT))
        self._sums.append(np.zeros(size))
        self._minima = [np.full_like(level, np.inf) for level in self._sums]

    @property
    def masses(self) -> Array:
        return self._sums[0]

    def least(self) -> float:
        return float(self._minima[-1].min())

    def set(self, slots: Indices, masses: Array | float) -> None:
        self._sums[0][slots] = masses
        self._minima[0][slots] = self._sums[0][slots]  # of a repeated slot, the value that won
        nodes = slots
        for level in range(1, len(self._sums)):
            families = len(self._sums[level - 1]) // FAN_OUT
            nodes = nodes // FAN_OUT if len(nodes) < families else np.arange(families)
            self._sums[level][nodes] = _children(self._sums[level - 1], nodes).sum(axis=1)
            self._minima[level][nodes] = _children(self._minima[level - 1], nodes).min(axis=1)

    def draw(self, count: int, generator: np.random.Generator) -> Indices:
        """Choose a root, then a child at each level. With a new number each time, no rounding
        can lead to a node without mass."""
        edges = self._sums[-1].cumsum()
        nodes: Indices = edges.searchsorted(generator.random(count) * edges[-1], side="right")
        for level in reversed(self._sums[:-1]):
            edges = _children(level, nodes).cumsum(axis=1)
            points = generator.random((count, 1)) * edges[:, -1:]
            nodes = nodes * FAN_OUT + (edges > points).argmax(axis=1)
        return nodes


def _children(level: Array, parents: Indices) -> Array:
    return level.reshape(-1, FAN_OUT).take(parents, axis=0)
