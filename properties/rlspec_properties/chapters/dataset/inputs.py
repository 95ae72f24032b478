"""The files that loaders are given."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, product
from typing import Any, get_args

from hypothesis import strategies as st

from rlspec_properties.chapters.dataset.cases import DatasetFile, Ending, Episode
from rlspec_properties.chapters.dataset.protocol import FORMATS, Format
from rlspec_properties.core.rule import Inputs

SHARE = 0.06  # a case costs a file
FLAT: tuple[Format, ...] = ("hdf5", "npz")
PLAIN = DatasetFile(((3, "terminated"), (4, "truncated"), (2, "terminated")))
MANY = DatasetFile(((2, "terminated"), (2, "truncated")) * 6)
EVERY_ENDING: tuple[tuple[Episode, ...], ...] = (
    PLAIN.episodes,
    ((3, "truncated"), (1, "terminated"), (1, "truncated"), (3, "truncated")),
    ((2, "terminated"), (3, "truncated"), (3, "unflagged")),
    ((3, "both"), (2, "terminated"), (3, "truncated")),
)


@st.composite
def dataset_files(draw: st.DrawFn) -> DatasetFile:
    endings = st.sampled_from(get_args(Ending)[:2]) | st.sampled_from(get_args(Ending))
    first = draw(st.tuples(st.integers(2, 6), endings))
    others = draw(st.lists(st.tuples(st.integers(1, 6), endings), min_size=1, max_size=4))
    return DatasetFile(
        (first, *others),
        draw(st.sampled_from(FORMATS)),
        next_observations=draw(st.booleans()),
        timeouts=draw(st.booleans()),
        flags=draw(st.sampled_from(["bool", "bool", "float", "column"])),
        extras=draw(st.booleans()),
    )


def variations(case: DatasetFile, name: str, *values: Any) -> list[DatasetFile]:
    return [replace(case, **{name: value}) for value in values]


def flat_and_minari(cases: Sequence[DatasetFile]) -> Inputs[DatasetFile]:
    formats: tuple[Format, ...] = ("npz", "minari")
    return Inputs(None, [replace(case, format=each) for each in formats for case in cases])


# A loader that lacks a case's format gets the case in one that it has, so none misses any of these.
SWEEP = [
    *(
        DatasetFile(episodes, next_observations=with_next, timeouts=timeouts, format=container)
        for timeouts, with_next in product((True, False), repeat=2)
        for episodes, container in zip(EVERY_ENDING, cycle(FLAT), strict=False)
    ),
    *variations(replace(PLAIN, format="npz"), "flags", "float", "column"),
    replace(PLAIN, extras=True),
    replace(MANY, format="npz"),
    DatasetFile(EVERY_ENDING[2], "d3rlpy"),
    DatasetFile(EVERY_ENDING[2], "minari"),
]
FILES = Inputs(dataset_files(), SWEEP, SHARE)
