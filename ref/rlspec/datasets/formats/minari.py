"""Minari datasets, which are read through minari itself."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlspec.datasets.formats.episodic import columns_of_episode, join_episodes
from rlspec.datasets.formats.hdf5 import open_hdf5
from rlspec.datasets.keys import top
from rlspec.datasets.locations import MINARI_HDF5
from rlspec.datasets.memory import require_memory
from rlspec.datasets.source import Source
from rlspec.leaves import Array


def read_minari(source: Source, folder: Path) -> None:
    """Fill `source` from the dataset whose metadata is in `folder`.

    Every stored episode is read, even if the metadata counts fewer.
    """
    source.layout = "Minari"
    storage = _open_storage(folder)
    source.action_space = storage.action_space
    counted_episodes, counted_steps = storage.total_episodes, storage.total_steps
    total = _check_and_count_episodes(folder, storage.FORMAT)
    if total < counted_episodes or total == 0:
        raise ValueError(
            f"it is truncated or empty: it holds {total} episodes, "
            f"and metadata.json says {counted_episodes}"
        )
    source.uncounted_episodes = total - counted_episodes

    episodes, lengths = [], []
    for number, stored in enumerate(storage.get_episodes(range(total))):
        source.progress(f"episode {number}", number, total)
        episode = _read_episode(source, stored)
        if number == 0:  # decoded images are far larger than their files
            bytes_per_row = sum(array[:1].nbytes for array in episode.values())
            require_memory(counted_steps * bytes_per_row)
        episodes.append(episode)
        lengths.append(len(stored["rewards"]))
    if sum(lengths) < counted_steps:
        raise ValueError(f"minari read {sum(lengths)} rows; metadata.json says {counted_steps}")
    join_episodes(source, episodes, lengths)


def _open_storage(folder: Path) -> Any:
    import minari
    from minari.dataset.minari_storage import MinariStorage

    if not hasattr(MinariStorage, "read_raw_metadata"):
        raise ImportError(f"minari 0.5.1 or later, not {minari.__version__}")
    metadata = MinariStorage.read_raw_metadata(folder)
    if "observation_space" not in metadata or "action_space" not in metadata:
        raise ValueError("metadata.json declares no spaces, so minari would run its env_spec")
    return MinariStorage.read(folder)


def _check_and_count_episodes(folder: Path, data_format: str) -> int:
    """Count the stored episodes. An HDF5 file gets the same checks as any other."""
    if data_format != "hdf5":  # arrow and parquet have a numbered folder for each episode
        return sum(entry.name.isdecimal() for entry in folder.iterdir())
    with open_hdf5(folder / MINARI_HDF5) as arrays:
        require_memory(sum(array.nbytes for array in arrays.values()))
        groups = {top(key) for key in arrays}
    return sum(bool(re.fullmatch(r"episode_\d+", group)) for group in groups)


def _read_episode(source: Source, stored: dict[str, Any]) -> dict[str, Array]:
    """An episode has one observation more than it has steps, which gives the next observations."""
    tree = {key: value for key, value in stored.items() if key != "id" and value is not None}
    episode = columns_of_episode(source, dict(_leaves(tree)))
    observation_keys = [key for key in episode if top(key) == "observations"]
    for key in observation_keys:
        observations = episode[key]
        episode[key] = observations[:-1]
        episode[f"next_{key}"] = observations[1:]
    return episode


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Each array in nested dicts and tuples, with its key."""
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    for key, value in branches:
        if isinstance(value, dict | tuple):
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", np.asarray(value)
