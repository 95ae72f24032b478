"""The files that loaders are given."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, get_args

from hypothesis import strategies as st

from rlspec_properties.chapters.dataset.cases import DatasetFile, Ending, Episode
from rlspec_properties.chapters.dataset.protocol import Format
from rlspec_properties.core.rule import Inputs

SHARE = 0.1  # a case costs a file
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
        draw(st.sampled_from(get_args(Format))),
        next_observations=draw(st.booleans()),
        timeouts=draw(st.booleans()),
        flags=draw(st.sampled_from(["bool", "bool", "float", "column"])),
        extras=draw(st.booleans()),
    )


def in_every_format(cases: Sequence[DatasetFile]) -> list[DatasetFile]:
    return [replace(case, format=each) for each, case in product(get_args(Format), cases)]


def variations(case: DatasetFile, name: str, *values: Any) -> list[DatasetFile]:
    return [replace(case, **{name: value}) for value in values]


def only(cases: Sequence[DatasetFile]) -> Inputs[DatasetFile]:
    return Inputs(None, in_every_format(cases))


FILES = Inputs(
    dataset_files(),
    in_every_format(
        [
            *(
                DatasetFile(episodes, next_observations=with_next, timeouts=timeouts)
                for timeouts, with_next in product((True, False), repeat=2)
                for episodes in EVERY_ENDING
            ),
            *variations(PLAIN, "flags", "float", "column"),
            replace(PLAIN, extras=True),
            MANY,
        ]
    ),
    SHARE,
)
