"""A dataset as the `data.*` rules see it. Rows count from 0, through all episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Steps:
    """The rows, once it is known that the columns are of one length."""

    flagged: Flags  # the terminals as the file has them, unless they are said to be something else
    terminated: Flags
    truncated: Flags
    stated_ends: Flags | None  # where the file itself says that an episode is over
    observations: Sequence[tuple[Array, Array]]  # each leaf with its next observations, if any
    actions: Mapping[str, Array]
    rewards: Array

    @property
    def last_rows(self) -> NDArray[np.intp]:
        """The last row of each episode."""
        ends = self.terminated | self.truncated
        ends[-1] = True
        return np.flatnonzero(ends)

    @property
    def lengths(self) -> NDArray[np.intp]:
        return np.diff(self.last_rows, prepend=-1)


@dataclass(frozen=True)
class Dataset:
    layout: str
    arrays: Mapping[str, Array]  # by the file's own keys
    row_counts: Mapping[str, Mapping[str, int]]  # of each column, in the file or in each episode
    steps: Steps | None
    unflagged: Sequence[int]  # rows that end an episode with no flag to say how
    action_bounds: Mapping[str, tuple[Array, Array]]
    terminals: str | None = None  # the user's word for what they mark
