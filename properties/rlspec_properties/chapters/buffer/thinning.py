"""Which of a rule's cases are tried on a subject of a later chapter.

Such a subject answers to its own rules as well, and each of its steps may cost several rows.
"""

import zlib
from collections.abc import Iterator
from itertools import combinations

from rlspec_properties.chapters.buffer.cases import Draws, History
from rlspec_properties.core.case import Case

FIRST = 4
ONE_IN = 16
MANY_CALLS = 100
SMALL = 6


class Thinning:
    """Keeps the first few cases, the statistical ones, each with a new trait, and some others."""

    def __init__(self) -> None:
        self._offered = 0
        self._seen: set[object] = set()

    def keeps(self, case: Case, history: History) -> bool:
        self._offered += 1
        new = set(_traits(case, history)) - self._seen
        self._seen |= new
        statistical = isinstance(case, Draws) and case.calls >= MANY_CALLS
        by_lot = zlib.crc32(repr(case).encode()) % ONE_IN == 0
        return self._offered <= FIRST or statistical or bool(new) or by_lot


def _traits(case: Case, history: History) -> Iterator[object]:
    ends = [end for step in history.steps for end in step.ends()]
    wrapped = len(ends) > history.capacity
    if history.horizon > 1 and history.capacity <= SMALL:  # windows go wrong near the seam
        yield from ((end, row % history.capacity) for row, end in enumerate(ends) if end)
    yield from ((type(step), wrapped) for step in history.steps)
    yield from history.schema.departures().items()
    yield "capacity", history.capacity.bit_length()
    yield "horizon", history.horizon.bit_length()
    if case is not history:
        fields = [item for item in vars(case).items() if item[0] != "history"]
        yield from ((wrapped, *pair) for pair in combinations(fields, 2))
