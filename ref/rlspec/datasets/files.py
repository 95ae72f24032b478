"""The columns of a dataset as they lie on disk. Nothing is unpickled, and no link is followed."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from rlspec.columns import Shape
from rlspec.leaves import Array

SPELLINGS = {
    "obs": ("observations", "obs"),
    "act": ("actions", "act"),
    "rew": ("rewards", "rew"),
    "obs_next": ("next_observations", "next_obs", "obs_next"),
    "terminated": ("terminals", "terminations", "terminated"),
    "truncated": ("timeouts", "truncations", "truncated"),
    "ended": ("episode_terminals",),
    "done": ("dones", "done"),
}
FIELDS = {key: name for name, keys in SPELLINGS.items() for key in keys}
METADATA = "metadata.json"  # of a Minari dataset
Progress = Callable[[str, int, int], None]  # the part about to be read, parts done, parts in all


@dataclass
class Source:
    """Keys are the file's own, with a slash for each level of a dict."""

    progress: Progress = lambda part, done, total: None
    shapes: dict[str, Shape] = field(default_factory=dict)  # of all that was found, read or not
    arrays: dict[str, Array] = field(default_factory=dict)
    episodes: list[dict[str, int]] = field(default_factory=list)  # Minari's: rows of each column
    action_space: Any = None

    def read(self, path: Path) -> None:
        if path.name in ("main_data.hdf5", METADATA) and path.with_name(METADATA).exists():
            path = path.parent
        if path.is_dir():
            return self._read_minari(_minari_folder(path))
        with path.open("rb") as file:
            start = file.read(24)
        return self._read_npz(path) if start.startswith(b"PK") else self._read_hdf5(path, start)

    def _read_hdf5(self, path: Path, start: bytes) -> None:
        import h5py

        if not h5py.is_hdf5(path):
            raise ValueError(f"not HDF5 or npz, and no pickle is opened: it starts with {start!r}")
        with h5py.File(path, "r") as file:
            found = _datasets(file)
            self._load({k: (v.shape or (), v.dtype) for k, v in found.items()}, found)

    def _read_npz(self, path: Path) -> None:
        headers = {}
        with ZipFile(path) as archive:
            for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
                with archive.open(name) as member:
                    short = npy.read_magic(member) == (1, 0)
                    header = npy.read_array_header_1_0 if short else npy.read_array_header_2_0
                    shape, _, dtype = header(member)
                headers[name.removesuffix(".npy")] = shape, dtype
        with np.load(path, allow_pickle=False) as arrays:
            self._load(headers, arrays)

    def _load(self, headers: Mapping[str, tuple[Shape, np.dtype[Any]]], arrays: Any) -> None:
        self.shapes = {key: shape for key, (shape, _) in headers.items()}
        wanted = {key: headers[key] for key in headers if key.partition("/")[0] in FIELDS}
        for key, (shape, dtype) in wanted.items():
            _require_rows(key, shape, dtype)
        _require_memory(sum(prod(shape) * dtype.itemsize for shape, dtype in wanted.values()))
        for done, (key, (_, dtype)) in enumerate(wanted.items()):
            self.progress(key, done, len(wanted))
            self.arrays[key] = arrays[key][()].astype(dtype.name, "C", copy=False)

    def _read_minari(self, folder: Path) -> None:
        import h5py
        from minari.dataset.minari_storage import MinariStorage

        if not {"observation_space", "action_space"} <= {*MinariStorage.read_raw_metadata(folder)}:
            raise ValueError("metadata.json declares no spaces, so minari would run its env_spec")
        if (folder / "main_data.hdf5").exists():
            with h5py.File(folder / "main_data.hdf5", "r") as file:
                _require_memory(sum(each.nbytes for each in _datasets(file).values()))
        storage, parts = MinariStorage.read(folder), list[dict[str, Array]]()
        self.action_space, total = storage.action_space, storage.total_episodes
        for episode in storage.get_episodes(range(total)):
            self.progress(f"episode {len(parts)}", len(parts), total)
            part = dict(_leaves({key: episode[key] for key in episode if key in FIELDS}))
            for key in [key for key in part if key.startswith("observations")]:
                part[key], part[f"next_{key}"] = part[key][:-1], part[key][1:]
            if not parts:  # images are far larger than their files
                _require_memory(storage.total_steps * sum(x[:1].nbytes for x in part.values()))
            self.episodes.append({key: len(array) for key, array in part.items()})
            part["episode_terminals"] = np.arange(len(part["rewards"]))[::-1] == 0
            parts.append(part)
        if (rows := sum(len(part["rewards"]) for part in parts)) < max(storage.total_steps, 1):
            raise ValueError(f"minari read {rows} rows; metadata.json says {storage.total_steps}")
        self.arrays = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        self.shapes = {key: array.shape for key, array in self.arrays.items()}


def _minari_folder(folder: Path) -> Path:
    if (folder / METADATA).exists():
        return folder
    patterns = ("*/" * depth + "data/metadata.json" for depth in range(4))  # under namespaces
    found = sorted(path.parent for pattern in patterns for path in folder.glob(pattern))
    if len(found) != 1:
        names = [str(path.parent.relative_to(folder)) for path in found]
        raise ValueError(f"expected one Minari dataset, with data/metadata.json, and found {names}")
    return found[0]


def _datasets(file: Any) -> dict[str, Any]:
    import h5py

    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    outside = [key for key, link in links.items() if isinstance(link, h5py.ExternalLink)]
    found = {} if outside else {k: v for k in links if isinstance(v := file.get(k), h5py.Dataset)}
    if outside := outside or [key for key, v in found.items() if v.is_virtual or v.external]:
        raise ValueError(f"{outside[0]!r} is an external link; copy its data into the file")
    return found


def _leaves(tree: Any, prefix: str = "") -> Iterable[tuple[str, Array]]:
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, dict | tuple):
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            array = np.asarray(value)
            _require_rows(f"{prefix}{key}", array.shape, array.dtype)
            yield f"{prefix}{key}", array


def _require_rows(key: str, shape: Shape, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise ValueError(f"{key!r} holds pickled objects or text, which are never loaded")
    if dtype.kind not in "biuf" or not shape or 0 in shape[1:]:
        raise ValueError(f"{key!r} must hold rows of numbers, not {dtype} of shape {shape}")


def _require_memory(size: int) -> None:
    """A system that overcommits would grant the memory, and kill the process once it is used."""
    if os.name == "posix" and 2 * size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise ValueError(f"it claims {size / 1e9:,.1f} GB, over half of this machine's memory")
