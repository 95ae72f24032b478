"""Histories in which the environments go their own ways."""

from collections.abc import Sequence
from itertools import product

from hypothesis import strategies as st

from rlspec_properties.chapters.buffer.cases import Add, Read, Reset, Step
from rlspec_properties.chapters.buffer.strategies import ENDS, WIDE
from rlspec_properties.chapters.returns.strategies import UNROUND
from rlspec_properties.chapters.vector.cases import Advance, VectorHistory

MOST = 5


def vector_histories(horizons: Sequence[int] = (1,)) -> st.SearchStrategy[VectorHistory]:
    """Steps of some environments, named in any order, between steps of all, reads and resets."""
    by_env = st.dictionaries(
        st.integers(0, MOST - 1), st.sampled_from((None, *ENDS)), min_size=1, max_size=MOST
    )
    advances = st.builds(Advance.of, by_env, st.integers(2, 7))
    others: list[Step] = [Add(), Add(2), Add(3, "truncated"), Add(5, "terminated"), Read(), Reset()]
    return st.builds(
        lambda steps, capacity, envs, horizon: VectorHistory(
            max(capacity, horizon), tuple(steps), WIDE, horizon=horizon, envs=envs
        ),
        st.lists(advances | st.sampled_from(others), min_size=1, max_size=5),
        st.integers(2, 9),
        st.integers(2, MOST),
        st.sampled_from(horizons),
    )


def head_sweep(horizon: int = 1) -> list[VectorHistory]:
    """One environment runs ahead, up to past its own wrap, while another may have no row yet."""
    stories: list[tuple[Step, ...]] = [
        (Advance((env,), lead), Advance((2, 0), 2), Add())
        for env, lead in product(range(3), (1, 3, 5))
    ]
    stories.append((Advance((2, 0, 1), 2), Advance((1, 2), 3), Reset(), Advance((1,), 3), Add(2)))
    uneven = [VectorHistory(4, s, WIDE, horizon=horizon, gamma=UNROUND, envs=3) for s in stories]
    # One environment, and more of them than each has slots.
    even = [VectorHistory(3, (Add(2), Add(3)), WIDE, horizon=horizon, envs=n) for n in (1, 16)]
    return [*uneven, *even]


def ending_sweep(horizon: int = 1) -> list[VectorHistory]:
    """Each ending of one environment beside each ending of the other, at the same step."""
    return [
        VectorHistory(
            6, (Add(3), Advance.of(dict(enumerate(ends)), 2), Add(3)), WIDE, horizon=horizon
        )
        for ends in product(ENDS, repeat=2)
    ]
