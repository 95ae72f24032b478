"""The reference's reader as a loader, and those parts of it that `data` and `watch` use."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlspec.datasets import read_dataset
from rlspec.datasets.formats.d3rlpy import D3RLPY_KEY
from rlspec.datasets.keys import field_of
from rlspec.datasets.locations import locate, minari_folder
from rlspec_properties.adapters.ref.dataset_record import read_record
from rlspec_properties.chapters.dataset.protocol import LoaderAdapter

__all__ = ["D3RLPY_KEY", "Reader", "field_of", "locate", "minari_folder", "read_record"]


class Reader(LoaderAdapter):
    formats = ("hdf5", "npz", "d3rlpy", "minari")
    takes_time_limit = True

    def load(self, path: Path) -> Mapping[str, Any]:
        # The protocol promises that terminals are terminations. Tiny files often cannot show it.
        buffer = read_dataset(path, terminals="termination", time_limit=self.time_limit)
        return dict(buffer[:].items())
