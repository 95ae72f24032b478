"""Tests of how often rows are drawn, and with which others.

Draws are given by call and position, as ranks among the live rows: 0 is the oldest. One bias can
fail any of these tests, depending on the seed, so they all share one kind.
"""

from collections.abc import Mapping

import numpy as np

from rlspec_properties.chapters.buffer.playing import brief
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.case import counted
from rlspec_properties.core.chance import expect_counts
from rlspec_properties.core.verdicts import Violation

BIASED = "the draws are not uniform and independent"


def in_any_order(ranks: Array) -> Array:
    """A sorted sample is no fault. The subject must not have this stream, or shuffles cancel."""
    return np.random.default_rng(list(b"buffer.sample-uniform")).permuted(ranks, axis=1)


def expect_even(
    live: list[int], ranks: Array, groups: Mapping[str, Array], replacement: bool
) -> None:
    """Each row has its share of the draws, and so has each group of rows, given as a mask."""
    size, (calls, count) = len(live), ranks.shape
    counts = np.bincount(ranks.ravel(), minlength=size)
    trials, chance = (ranks.size, 1 / size) if replacement else (calls, count / size)
    expect_counts(lambda i: f"row {live[i]} was drawn unevenly", counts, trials, chance, BIASED)
    # A mild tilt shows in a group long before it does in one row. Hoeffding showed that the bound
    # also holds without replacement.
    names, members = list(groups), np.array(list(groups.values()))
    shares = members.mean(axis=1)
    expect_counts(
        lambda i: f"{names[i]} were drawn unevenly", members @ counts, ranks.size, shares, BIASED
    )


def expect_no_repeats(live: list[int], ranks: Array) -> None:
    for drawn in ranks.tolist():
        if len(set(drawn)) < len(drawn):
            rows = brief(sorted(live[rank] for rank in drawn))
            raise Violation("a sample repeats a row", "each row at most once", rows)


def expect_independent(live: list[int], ranks: Array, replacement: bool) -> None:
    """Within a sample, and from one sample to the next."""
    size, (calls, count) = len(live), ranks.shape
    if count > 1 and size > 1:
        pairs = ranks[:, : count // 2 * 2] if replacement else ranks[:, :2]
        expect_pairs("within one sample", live, pairs[:, ::2], pairs[:, 1::2], replacement)
    if replacement and count > 1:
        expect_overlap("the same sample", size, ranks[:, : count // 2], ranks[:, count // 2 :])
    if replacement and calls > 1:
        first, second = ranks[0 : calls - 1 : 2], ranks[1::2]
        expect_pairs("in consecutive samples", live, first, second, replacement)
        expect_overlap("the sample before", size, first, second)


def expect_shuffled(live: list[int], ranks: Array) -> None:
    """Whole passes put any row anywhere. A large buffer is judged by fifths, which show a tilt."""
    size = len(live)
    band = np.arange(size) * (size if size <= 16 else 5) // size
    widths = np.bincount(band)
    for at, width in enumerate(widths):
        drawn = np.bincount(band[ranks[:, band == at]].ravel(), minlength=len(widths))
        what = (
            f"with rows and pass cut into {len(widths)} parts, part {{}} by age came as part {at}"
        )
        expect_counts(what.format, drawn, width * len(ranks), widths / size, BIASED)
    if 2 <= size <= 16:
        expect_pairs("at the start of a pass", live, ranks[:, 0], ranks[:, 1], replacement=False)


def expect_overlap(where: str, size: int, first: Array, second: Array) -> None:
    """Call by call, a draw of `second` is among those of `first` as often as chance has it."""
    calls = np.arange(len(first))[:, None]
    seen = np.zeros((len(first), size), bool)
    seen[calls, first] = True
    what = f"a draw repeated a row from {where} too often, or too seldom"
    expect_counts(what.format, seen[calls, second].sum(), second.size, seen.mean(), BIASED)


def expect_pairs(
    what: str, live: list[int], first: Array, second: Array, replacement: bool
) -> None:
    """Independent pairs of draws fall on all pairs of rows alike."""
    size = len(live)
    gaps = np.bincount(((second - first) % size).ravel(), minlength=size)
    chances = (
        np.full(size, 1 / size) if replacement else np.r_[0, np.full(size - 1, 1 / (size - 1))]
    )
    told = f"two draws {what} are not independent"

    def apart(gap: int) -> str:
        how = f"{counted(gap, 'row')} past the first" if gap else "the same row as the first"
        return f"{told}: the second was {how}"

    expect_counts(apart, gaps, first.size, chances, BIASED)
    if size <= 16:
        cells = np.bincount((first * size + second).ravel(), minlength=size**2)
        gap_of_cell = (np.arange(size**2) % size - np.arange(size**2) // size) % size
        expect_counts(
            lambda cell: f"{told}: row {live[cell // size]} was followed by {live[cell % size]}",
            cells,
            first.size,
            chances[gap_of_cell] / size,
            BIASED,
        )
