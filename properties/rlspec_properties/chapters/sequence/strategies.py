"""Histories in which windows meet the start of an episode, the ring's seam and the write head."""

from dataclasses import replace
from itertools import product
from typing import Any

from hypothesis import strategies as st

from rlspec_properties.chapters.buffer.cases import Add, History, Read, Reset, Step
from rlspec_properties.chapters.buffer.schema import Schema
from rlspec_properties.chapters.buffer.strategies import WIDE, episodes, histories
from rlspec_properties.chapters.sequence.cases import SequenceHistory, SequenceVectorHistory
from rlspec_properties.chapters.vector.cases import VectorHistory
from rlspec_properties.chapters.vector.strategies import head_sweep, vector_histories

WINDOWS = (3, 2, 4, 3, 2, 4, 5, 8)
PIXELS = Schema(obs_dtype="uint8", obs_shape=(3, 4, 4), wide=True)


def windowed(history: History, window: int) -> SequenceHistory:
    build: Any = SequenceVectorHistory if isinstance(history, VectorHistory) else SequenceHistory
    built: SequenceHistory = build(**vars(history), window=window)
    return built


def sequence_histories(min_episode: int = 2) -> st.SearchStrategy[SequenceHistory]:
    single = histories(min_capacity=2, min_episode=min_episode).filter(lambda h: h.size() < 150)
    return st.builds(windowed, single | vector_histories(), st.sampled_from(WINDOWS))


def seam_sweep() -> list[SequenceHistory]:
    """The write head at each slot, after short and long episodes, and an ending at each slot."""
    leads: list[tuple[Step, ...]] = [(), episodes(2, 4), (*episodes(4, 2, 3), Read())]
    heads = [
        SequenceHistory(6, (*lead, Add(rows)), WIDE) for lead, rows in product(leads, range(1, 9))
    ]
    closed = [
        SequenceHistory(7, episodes(*lengths), WIDE, window=window)
        for lengths, window in product(((2, 5), (5, 2, 6), (3, 9)), (2, 4))
    ]
    endings = [SequenceHistory(6, (*episodes(rows), Add(2)), WIDE) for rows in range(6, 12)]
    again = (*episodes(4), Add(2), Read(), Reset(), Add(4), Read(), *episodes(2), Add(2))
    story = (*episodes(5, 2, 4), Add(4))
    schemas = PIXELS, replace(WIDE, obs_depth=2), replace(WIDE, obs_shape=())
    return [
        *heads,
        *closed,
        *endings,
        SequenceHistory(8, again, WIDE),
        *(SequenceHistory(12, story, schema, window=4) for schema in schemas),
        SequenceHistory(40, (*episodes(30, 5, 17), Add(11)), WIDE, window=16),
        *(windowed(history, 3) for history in head_sweep()),
        SequenceVectorHistory(9, story, WIDE, envs=3),
    ]


def one_step_sweep() -> list[SequenceHistory]:
    lengths = (1, 4), (4, 1, 4), (3, 1, 1, 1, 3), (4, 1)
    return [SequenceHistory(8, (*episodes(*each), Add(3)), WIDE) for each in lengths]


def one_frame_sweep() -> list[SequenceHistory]:
    story = (*episodes(3, 2), Add(2))
    return [SequenceHistory(capacity, story, WIDE, window=1) for capacity in (4, 9)]


def uneven_sweep() -> list[SequenceHistory]:
    """Episodes of very different lengths, before and after the ring wraps."""
    story = (*episodes(9, 2, 3), Add(5))
    return [
        SequenceHistory(24, story, WIDE),
        SequenceHistory(16, story, WIDE),
        SequenceHistory(5, (Add(8),), WIDE, window=2),
        SequenceVectorHistory(7, story, WIDE, envs=3),
    ]
