"""Histories of prioritised buffers. Each rule's keep clear of what the other rules are about."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from hypothesis import strategies as st

from rlspec_properties.chapters.buffer.cases import Add, Extend, Read, Step
from rlspec_properties.chapters.priority.cases import Prioritize, PriorityHistory

SPREAD = Prioritize((4.0, 0.5, 2.0, 9.0, 1.5))
EXPONENTS = ((1.0, 1.0), (0.5, 0.4), (0.7, 1.0))

values = st.lists(st.floats(0.25, 32, width=32), min_size=1, max_size=5).map(tuple)
of_all = st.builds(Prioritize, values)
of_some = st.dictionaries(st.integers(0, 11), st.floats(0.25, 32, width=32), min_size=1).map(
    lambda chosen: Prioritize(tuple(chosen.values()), tuple(chosen))
)
writes = st.integers(1, 6).flatmap(lambda n: st.sampled_from((Add(n), Extend((Add(n),)))))


def priority_histories(*later: st.SearchStrategy[Step]) -> st.SearchStrategy[PriorityHistory]:
    """Some rows, a priority for each of them, and then a few of the `later` steps."""

    def assemble(rows: int, first: Step, rest: list[Step], **fields: Any) -> PriorityHistory:
        return PriorityHistory(steps=(Add(rows), first, *rest), **fields)

    return st.builds(
        assemble,
        st.integers(2, 20),
        of_all,
        st.lists(st.one_of(later), min_size=1, max_size=3),
        capacity=st.integers(2, 12),
        alpha=st.floats(0.125, 1),
        beta=st.floats(0.125, 1),
    )


def after_filling(
    *stories: Sequence[Step], fills: Sequence[tuple[int, int]] = ((8, 5), (5, 7))
) -> list[PriorityHistory]:
    """Each story after each capacity and number of rows, with the exponents in turn."""
    return [
        PriorityHistory(capacity, (Add(rows), *story), alpha=alpha, beta=beta)
        for at, (story, (capacity, rows)) in enumerate(product(stories, fills))
        for alpha, beta in [EXPONENTS[at % len(EXPONENTS)]]
    ]


def weight_sweep() -> list[PriorityHistory]:
    """The least priority rises and falls, priorities near ε, and exponents at their ends."""
    return [
        *after_filling(
            [SPREAD],
            [SPREAD, Read(), Prioritize((3.0, 8.0, 5.0))],
            [SPREAD, Prioritize((0.25, 0.125))],
            [Prioritize((0.002, 0.001, 0.004))],
            [Prioritize((3e6, 1e6, 2e7))],
        ),
        *after_filling([SPREAD], fills=((2, 2), (3, 3), (4, 9), (70, 67), (100_000, 40))),
        # Some libraries refuse an exponent of 0, as they may.
        PriorityHistory(4, (Add(3), SPREAD), alpha=0.01),
        PriorityHistory(4, (Add(3), SPREAD), beta=0.01),
    ]


def new_row_sweep() -> list[PriorityHistory]:
    """The maximum is above 1, below it, or gone from the buffer; rows come singly or at once."""
    tops = (
        [Prioritize((2.0, 16.0, 3.0))],
        [Prioritize((0.25, 0.5))],
        [SPREAD, Prioritize((2.0, 3.0))],
    )
    news: list[list[Step]] = [[Add()], [Add(), Add(2)], [Extend((Add(2),))]]
    evicted = [Prioritize((16.0, 4.0, 2.0, 3.0, 2.0)), Add()]
    return after_filling(*([*top, *new] for top, new in product(tops, news)), evicted)
