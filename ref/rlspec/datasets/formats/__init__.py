"""Loading the arrays of each format. Nothing is unpickled, and no external link is followed."""

from pathlib import Path

from rlspec.datasets.formats.d3rlpy import is_d3rlpy_dump, read_d3rlpy_dump
from rlspec.datasets.formats.flat import read_flat
from rlspec.datasets.formats.hdf5 import open_hdf5
from rlspec.datasets.formats.minari import read_minari
from rlspec.datasets.formats.npz import is_zip, open_npz
from rlspec.datasets.locations import minari_folder
from rlspec.datasets.source import Header, Source


def read_into(source: Source, path: Path) -> None:
    """Fill `source` from the dataset at `path`. The content decides the format, not the suffix."""
    folder = minari_folder(path)
    if folder is not None:
        read_minari(source, folder)
    elif is_zip(path):
        with open_npz(path) as (headers, arrays):
            read_flat(source, headers, arrays)
    else:
        _read_hdf5(source, path)
    source.require_named_keys()


def _read_hdf5(source: Source, path: Path) -> None:
    with open_hdf5(path) as arrays:
        if is_d3rlpy_dump(arrays):
            read_d3rlpy_dump(source, arrays)
        else:
            headers = {key: Header(array.shape or (), array.dtype) for key, array in arrays.items()}
            read_flat(source, headers, arrays)
