"""The rows of the buffer, built from the columns of a file."""

import numpy as np

from rlspec.batch import Batch
from rlspec.columns import as_arrays
from rlspec.datasets.episodes import Endings
from rlspec.datasets.table import Leaves, Table
from rlspec.leaves import Array

MAX_INDEX_DIGITS = 9


def build_transitions(table: Table, endings: Endings, resets: Array, flatten: bool) -> Batch[Array]:
    """Give the six columns of a buffer. They reuse and change the arrays of `table` and `endings`.

    `resets` flags the rows that the following row does not continue. With `flatten`, the leaves of
    a dict are joined into one vector.
    """
    terminated, truncated = endings.terminated, endings.truncated
    truncated |= resets & ~terminated
    truncated[-1:] |= ~terminated[-1:]

    obs_next, kept = table.obs_next, len(table)
    if not obs_next:
        obs_next, kept = _pair_with_following_rows(table, terminated, truncated)
    if kept == 0:
        raise ValueError("it has no row with a known outcome")

    join = _flattened if flatten else _nested
    rewards = table.rew[:kept]
    columns = {
        "obs": join(_first_rows(table.obs, kept)),
        "act": join(_first_rows(table.act, kept)),
        "rew": rewards if rewards.dtype.kind == "f" else rewards.astype(np.float64),
        "obs_next": join(_first_rows(obs_next, kept)),
        "terminated": terminated[:kept],
        "truncated": truncated[:kept],
    }
    return as_arrays(columns)


def _pair_with_following_rows(
    table: Table, terminated: Array, truncated: Array
) -> tuple[Leaves, int]:
    """Take each next observation from the following row. A terminated row repeats its own.

    A truncated row has no next observation. It is dropped, and the row before it becomes the
    truncated one. To save memory, the other rows move up in place, in the table and in the flags.
    Return the next observations, and the number of rows that are left.
    """
    dropped = truncated & ~terminated
    truncated[:-1] |= dropped[1:] & ~terminated[:-1]
    obs_next = {path: np.empty_like(obs) for path, obs in table.obs.items()}
    # A memoryview moves overlapping bytes directly, where numpy would make a temporary copy.
    arrays = [*table.values(), terminated, truncated]
    byte_views = [(array.reshape(-1).view(np.uint8).data, array[:1].nbytes) for array in arrays]

    # Each stretch of rows between two dropped ones moves from [start, stop) to [kept, end).
    start = kept = 0
    for stop in [*np.flatnonzero(dropped).tolist(), len(table)]:
        end = kept + stop - start
        for path, obs in table.obs.items():
            following = obs[start + 1 : stop + 1]
            obs_next[path][kept : kept + len(following)] = following
        for view, row_bytes in byte_views:
            view[kept * row_bytes : end * row_bytes] = view[start * row_bytes : stop * row_bytes]
        start, kept = stop + 1, end

    terminated_rows = np.flatnonzero(terminated[:kept])
    for path, obs in table.obs.items():
        obs_next[path][terminated_rows] = obs[terminated_rows]
    return obs_next, kept


def _first_rows(leaves: Leaves, count: int) -> Leaves:
    return {path: array[:count] for path, array in leaves.items()}


def _nested(leaves: Leaves) -> object:
    """A plain array, or the dicts that the paths describe."""
    if "" in leaves:
        return leaves[""]
    branches: dict[str, Leaves] = {}
    for path, array in leaves.items():
        key, _, rest = path.partition("/")
        branches.setdefault(key, {})[rest] = array
    return {key: _nested(branch) for key, branch in branches.items()}


def _flattened(leaves: Leaves) -> object:
    """A plain array, or all leaves side by side in the order of their paths."""
    if "" in leaves:
        return leaves[""]
    arrays = [leaves[path] for path in sorted(leaves, key=_sort_key)]
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def _sort_key(path: str) -> str:
    """Pad numbers with zeros, so that part 2 of a tuple comes before part 10."""
    parts = path.split("/")
    return "/".join(part.zfill(MAX_INDEX_DIGITS) if part.isdecimal() else part for part in parts)
