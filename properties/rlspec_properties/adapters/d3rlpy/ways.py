"""The ways of saving d3rlpy's buffers."""

import io
from pathlib import Path
from typing import Any

from d3rlpy import dataset

from rlspec_properties.adapters import d3rlpy
from rlspec_properties.adapters.d3rlpy import sequences
from rlspec_properties.adapters.saving import Pickling, saving_by


class Saving(Pickling):
    spec: Any
    picker: Any
    ways = ("dump", "pickle")
    rows_only = ("dump",)

    def save(self, way: str, folder: Path) -> Any:
        if way == "pickle":
            return super().save(way, folder)
        self.buffer.dump(file := io.BytesIO())
        return file.getvalue()

    def restore(self, way: str, saved: Any) -> None:
        if way == "pickle":
            super().restore(way, saved)
        else:
            self.buffer = dataset.ReplayBuffer.load(
                io.BytesIO(saved),
                dataset.FIFOBuffer(self.spec.capacity),
                transition_picker=self.picker,
            )


SUBJECTS = saving_by(Saving, d3rlpy.SUBJECTS, sequences.SUBJECTS)
