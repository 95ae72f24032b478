"""Where a dataset lies on this machine. Nothing is downloaded."""

import errno
import os
import re
from pathlib import Path

MINARI_METADATA = "metadata.json"
MINARI_HDF5 = "main_data.hdf5"
MINARI_VERSION = re.compile(r"-v\d+$")  # every id ends in one, as "D4RL/door/human-v2" does
MAX_FOLDER_DEPTH = 3  # how far below the given folder a Minari dataset is sought


def locate(path: str | os.PathLike[str]) -> Path:
    """Find `path` as a file or folder, or else as the id of a dataset in Minari's own folder."""
    location = Path(path).expanduser()
    may_be_id = not location.is_absolute() and MINARI_VERSION.search(location.name)
    if location.exists() or not may_be_id:
        location.stat()  # raises the usual error for a missing file
        return location

    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    if not (minari_root / location).exists():
        cause = f"No such file, and no such Minari dataset in {minari_root}"
        raise FileNotFoundError(errno.ENOENT, cause, str(path))
    return minari_root / location


def minari_folder(path: Path) -> Path | None:
    """The folder that holds a Minari dataset's metadata, or `None` if `path` is some other file.

    `path` may be that folder, one of Minari's files in it, or a folder above it.
    """
    if path.name in (MINARI_HDF5, MINARI_METADATA) and path.with_name(MINARI_METADATA).exists():
        return path.parent
    if not path.is_dir():
        return None
    if (path / MINARI_METADATA).exists():
        return path

    folders = []
    for depth in range(MAX_FOLDER_DEPTH + 1):
        pattern = "*/" * depth + f"data/{MINARI_METADATA}"
        folders += [metadata.parent for metadata in path.glob(pattern)]
    if len(folders) != 1:
        names = sorted(str(folder.parent.relative_to(path)) for folder in folders)
        raise ValueError(f"expected one Minari dataset, with data/metadata.json, and found {names}")
    return folders[0]
