"""A dataset as the `data.*` rules see it. Rows count from 0, through all episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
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
    states: Sequence[Array]  # the leaves of the observations
    observations: Sequence[tuple[Array, Array]]  # each leaf with its next observations, if any
    actions: Mapping[str, Array]
    rewards: Array

    @cached_property
    def last_rows(self) -> NDArray[np.intp]:
        """The last row of each episode."""
        ends = self.terminated | self.truncated
        ends[-1] = True
        return np.flatnonzero(ends)

    @cached_property
    def lengths(self) -> NDArray[np.intp]:
        return np.diff(self.last_rows, prepend=-1)

    @cached_property
    def resets(self) -> Flags:
        """Whether each row's next observation shows that the following row does not continue it."""
        differs = np.zeros(len(self.rewards), bool)
        differs[-1] = True
        for obs, obs_next in self.observations:
            # One column may be stored more narrowly than the other. NaN is for `data.finite`.
            narrow = min(obs.dtype, obs_next.dtype, key=lambda dtype: dtype.itemsize)
            with np.errstate(all="ignore"):
                left, right = (
                    obs_next[:-1].astype(narrow, copy=False),
                    obs[1:].astype(narrow, copy=False),
                )
            differs[:-1] |= in_any_place((left < right) | (left > right))
        return differs


@dataclass(frozen=True)
class Dataset:
    layout: str
    arrays: Mapping[str, Array]  # by the file's own keys
    row_counts: Mapping[str, Mapping[str, int]]  # of each column, in the file or in each episode
    steps: Steps | None = None  # `None` if the columns differ in length
    unflagged: Sequence[int] = ()  # rows that end an episode with no flag to say how
    action_bounds: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)
    terminals: str | None = None  # the user's word for what they mark
    unfilled: int = 0  # rows of zeros at the end that the rest of the file does not explain
    unread: Sequence[str] = ()  # the file's other keys
    doubts: Sequence[str] = ()  # why `read_dataset` would refuse the file as ambiguous


def in_any_place(mask: Array) -> Flags:
    return np.asarray(mask.any(tuple(range(1, mask.ndim))))
