"""The HDF5 files that d3rlpy 2 dumps, with an array for each column of each episode."""

import re
from collections.abc import Mapping
from typing import Any

from rlspec.datasets.formats.episodic import columns_of_episode, join_episodes, last_row_flags
from rlspec.datasets.memory import require_memory
from rlspec.datasets.source import Source

# "observations_7_1" is part 1 of the tuple of observations in episode 7.
D3RLPY_KEY = re.compile(r"(?P<column>.+?)_(?P<episode>\d+)(?:_(?P<part>\d+))?")


def is_d3rlpy_dump(stored: Mapping[str, Any]) -> bool:
    """Whether the `stored` arrays of an HDF5 file are those of a dump."""
    return "columns" in stored and "num_episodes" in stored


def read_d3rlpy_dump(source: Source, stored: Mapping[str, Any]) -> None:
    """Fill `source` from the `stored` arrays of an open dump."""
    source.layout = "d3rlpy 2"
    require_memory(sum(array.nbytes for array in stored.values()))
    by_episode = _group_by_episode(stored)
    total = int(stored["num_episodes"][()])
    if len(by_episode) != total or total == 0:
        raise ValueError(f"it holds {len(by_episode)} episodes; 'num_episodes' says {total}")

    episodes, lengths = [], []
    for number in range(total):
        source.progress(f"episode {number}", number, total)
        episode = {key: array[()] for key, array in by_episode[number].items()}
        length = len(episode["rewards"])
        terminated = bool(episode["terminated"])  # one flag for the whole episode
        episode["terminated"] = last_row_flags(length) & terminated
        episode["truncated"] = last_row_flags(length) & (not terminated)
        episodes.append(columns_of_episode(source, episode))
        lengths.append(length)
    join_episodes(source, episodes, lengths)


def _group_by_episode(stored: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
    by_episode: dict[int, dict[str, Any]] = {}
    for name, array in stored.items():
        match = D3RLPY_KEY.fullmatch(name)
        if match:
            key = f"{match['column']}/{match['part']}" if match["part"] else match["column"]
            by_episode.setdefault(int(match["episode"]), {})[key] = array
    return by_episode
