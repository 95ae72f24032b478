"""Signs that a file means something other than what would be read from it.

A doubt is a sentence that says what was seen, and which argument settles it either way.
"""

from collections.abc import Iterator, Sequence

from rlspec.datasets.doubts.terminals import doubts_about_terminals
from rlspec.datasets.doubts.unread import doubts_about_unread_keys
from rlspec.datasets.doubts.zeros import doubts_about_zeros
from rlspec.datasets.episodes import Endings
from rlspec.datasets.source import Source
from rlspec.datasets.table import Table
from rlspec.leaves import Array

MAX_DOUBTS_SHOWN = 5


def find_doubts(source: Source, table: Table, endings: Endings, resets: Array) -> list[str]:
    """Every doubt about a file that the caller's options leave open.

    `table`, `endings` and `resets` are what `tabulate`, `find_endings` and `find_resets` give.
    """
    if len(table) == 0:
        return []
    doubts: list[str] = []
    if source.options.rows is None:
        doubts += _doubts_about_episode_count(source)
        doubts += doubts_about_zeros(table, endings)
    if source.options.terminals is None:
        doubts += doubts_about_terminals(table, endings, resets)
    doubts += doubts_about_unread_keys(source, table, endings, resets)
    if source.options.time_limit is None and not doubts:  # another doubt may be the cause
        doubts += _doubts_about_missing_ends(table, endings)
    return doubts


def refuse_if_any(doubts: Sequence[str]) -> None:
    """Raise a `ValueError` that gives the first few of `doubts`, if there are any."""
    if doubts:
        raise ValueError(". Also, ".join(doubts[:MAX_DOUBTS_SHOWN]))


def _doubts_about_episode_count(source: Source) -> Iterator[str]:
    if source.uncounted_episodes:
        counted = source.episodes[: len(source.episodes) - source.uncounted_episodes]
        counted_rows = sum(max(lengths.values()) for lengths in counted)
        advice = f"pass rows={source.row_count} to read them all"
        if counted_rows:
            advice += f", or rows={counted_rows} to read those that it counts"
        yield (
            f"it holds {len(source.episodes):,} episodes, "
            f"but metadata.json counts {len(counted):,}: {advice}"
        )


def _doubts_about_missing_ends(table: Table, endings: Endings) -> Iterator[str]:
    can_show_time_limits = table.obs_next or "truncated" in table.flags or "ended" in table.flags
    if not (can_show_time_limits or endings.terminated.any() or endings.truncated.any()):
        yield (
            "nothing in it marks the end of an episode: pass time_limit=N if episodes have "
            f"N steps, or time_limit={len(table)} if it is one long episode"
        )
