"""Keys that are not read, and would change the rows if they were."""

from collections.abc import Iterator

import numpy as np

from rlspec.datasets.episodes import Endings
from rlspec.datasets.keys import suggests_endings
from rlspec.datasets.source import Source
from rlspec.datasets.table import Table
from rlspec.leaves import Array


def doubts_about_unread_keys(
    source: Source, table: Table, endings: Endings, resets: Array
) -> Iterator[str]:
    """Text that tells rows apart, and keys that may end episodes where `endings` do not."""
    yield from _doubts_about_text(source)
    yield from _doubts_about_next_observations(source, endings)
    for key, values in source.possible_flags.items():
        if values is None or _may_change_endings(key, values, source, table, endings, resets):
            yield _doubt_about_flags(key, values, endings.terminals)


def _doubts_about_text(source: Source) -> Iterator[str]:
    varying = [key for key, values in source.texts.items() if len(values) > 1]
    if varying:
        yield (
            f"{varying[0]!r} holds text that differs between rows, and a buffer holds only "
            f"numbers: pass ignore={varying} to train without it"
        )


def _doubts_about_next_observations(source: Source, endings: Endings) -> Iterator[str]:
    for key, resets in source.possible_next_observations.items():
        unflagged_resets = resets & ~endings.terminated & ~endings.truncated
        if unflagged_resets.any():
            yield (
                f"{key!r} is not read, but looks like next observations: pass "
                f"columns={{'next_observations': {key!r}}} if it is, or ignore={[key]} if not"
            )


def _may_change_endings(
    key: str, values: Array, source: Source, table: Table, endings: Endings, resets: Array
) -> bool:
    """Whether the unread `values` may say more of episodes than is known already.

    The file's last row is left out of every comparison, since it ends an episode in any case.
    """
    is_named = suggests_endings(key)
    cut_short = (endings.truncated | resets)[:-1]
    ends = cut_short | endings.terminated[:-1]
    shows_time_limits = (
        source.options.time_limit is not None or "ended" in table.flags or cut_short.any()
    )
    if shows_time_limits and not is_named:  # such as a column of costs or of successes
        return False
    if any(np.array_equal(marked, ends) for marked in _as_all_ends(values, len(table))):
        return False
    if not _is_flags(values, len(table)):
        is_one_episode = len(values) == len(table) and (values == values[0]).all()
        return not is_one_episode

    # It may be a flag or a mask for only some of the endings.
    assumed_terminations = (endings.terminated & ~endings.truncated)[:-1]
    for marked in (values[:-1] == 1, values[:-1] == 0):
        marks_other_rows = (marked & ~ends & ~endings.terminals[:-1]).any()
        # A key like "TimeLimit.truncated" on some terminals may say that those are time limits.
        splits_terminals = len(np.unique(marked[assumed_terminations])) > 1
        contradicts_terminals = is_named and splits_terminals and source.options.terminals is None
        if not marks_other_rows and not contradicts_terminals:
            return False
    return True


def _as_all_ends(values: Array, rows: int) -> list[Array]:
    """The rows that end an episode, under each usual way in which `values` may list episodes."""
    if len(values) == rows:
        readings = [values[:-1] != values[1:]]  # the number of the episode
        if _is_flags(values, rows):
            readings += [values[1:] == 1, values[1:] == 0]  # a flag or a mask on its first row
        return readings

    # There is an entry for each episode: its first row, its last row, or its length.
    readings = []
    for first_rows in (values, values + 1, values.cumsum()):
        is_increasing = (first_rows[1:] > first_rows[:-1]).all()
        if is_increasing and first_rows[-1] <= rows:
            readings.append(np.isin(np.arange(1, rows), first_rows))
    return readings


def _is_flags(values: Array, rows: int) -> bool:
    return len(values) == rows and bool(np.isin(values, (0, 1)).all())


def _doubt_about_flags(key: str, values: Array | None, terminals: Array) -> str:
    as_array = "columns={'timeouts': FLAGS}, an array that is true where an episode is cut short"
    if values is not None and _is_flags(values, len(terminals)):
        to_read = (
            f"If it is 1 on the last row before a time limit, pass columns={{'timeouts': {key!r}}}."
            f" If it marks them in another way, pass {as_array}"
        )
        if len(np.unique(values[terminals])) > 1:
            to_read += ". Add terminals='ending' if some terminals are those time limits"
    else:
        to_read = f"If it does, pass {as_array}"
    return (
        f"{key!r} is not read, and may mark the ends of episodes. {to_read}. "
        f"Otherwise pass ignore={[key]}"
    )
