"""Histories of n-step buffers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from rlspec_properties.chapters.buffer.cases import Add, History, Read
from rlspec_properties.chapters.buffer.strategies import ENDS, WIDE, long_sweep

LONGEST = 50
# Five windows in six are short, since a long one needs many rows.
HORIZONS = (*[2, 3, 5] * 80, *range(4, LONGEST + 1))
UNROUND = 2**-0.02  # a discount that needs all its digits


def window_sweep(horizons: Sequence[int], lengths: Sequence[int] = (2, 3, 6)) -> list[History]:
    """Each ending at each distance from the ring's seam, and reads in mid-episode."""
    near_seam = [
        History(
            6,
            (Add(lead, "truncated"), Add(length, end), Read(), Add(horizon + 1)),
            WIDE,
            horizon=horizon,
            gamma=UNROUND,
        )
        for horizon, length, end, lead in product(horizons, lengths, ENDS[1:], (2, 3, 4, 5))
    ]
    read_always = [
        History(8, (Add(lead), *(Read(), Add()) * 3, Add(horizon)), WIDE, 0, gamma, horizon)
        for horizon, (lead, gamma) in product(horizons, ((1, 0.5), (7, 1.0), (10, 0.0)))
    ]
    return [*near_seam, *read_always]


def long_windows(horizon: int = LONGEST) -> list[History]:
    """The far end of the range of horizons, after many wraps and past 8 bits of an index."""
    return [
        replace(each, horizon=min(horizon, each.capacity), gamma=UNROUND) for each in long_sweep()
    ]
