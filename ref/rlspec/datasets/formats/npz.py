"""Opening an npz file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from rlspec.datasets.source import Header
from rlspec.leaves import Array

MAX_NAMES_SHOWN = 5


def is_zip(path: Path) -> bool:
    """Whether the file at `path` starts as a zip archive does, even if its end is missing."""
    with path.open("rb") as file:
        return file.read(2) == b"PK"


@contextmanager
def open_npz(path: Path) -> Iterator[tuple[dict[str, Header], Mapping[str, Array]]]:
    """Give the headers of the file at `path`, and its arrays, each read when it is looked up."""
    headers = {}
    with ZipFile(path) as archive:
        names = archive.namelist()
        for name in names:
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    headers[name.removesuffix(".npy")] = _read_header(member)

    if any(name.endswith("/data.pkl") for name in names):
        raise ValueError("a PyTorch file is a pickle, and none is opened; use numpy.savez")
    if not headers:
        raise ValueError(f"a zip archive, but not npz: it holds {names[:MAX_NAMES_SHOWN]}")
    with np.load(path, allow_pickle=False) as arrays:
        yield headers, arrays


def _read_header(member: IO[bytes]) -> Header:
    version = npy.read_magic(member)
    read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(member)
    return Header(shape, dtype)
