"""The ways of saving Tianshou's buffers."""

import pickle
from pathlib import Path
from typing import Any

from rlspec_properties.adapters import tianshou
from rlspec_properties.adapters.saving import saving_by
from rlspec_properties.adapters.tianshou import priority, sequences, vector
from rlspec_properties.chapters.saved.protocol import SavingAdapter


class Saving(SavingAdapter):
    ways = ("pickle", "save_hdf5")

    @property
    def _owner(self) -> Any:
        """An n-step adapter has its buffer in another adapter."""
        return getattr(self, "store", self)

    def save(self, way: str, folder: Path) -> Any:
        if way == "pickle":
            return pickle.dumps(self._owner.buffer)
        self._owner.buffer.save_hdf5(path := str(folder / "buffer.hdf5"))
        return path

    def restore(self, way: str, saved: Any) -> None:
        load = pickle.loads if way == "pickle" else type(self._owner.buffer).load_hdf5
        self._owner.buffer = load(saved)

    def counters(self) -> dict[str, Any]:
        buffer = self._owner.buffer
        return {"unfinished_index": buffer.unfinished_index().tolist() if len(buffer) else []}


SUBJECTS = saving_by(Saving, *(each.SUBJECTS for each in (tianshou, priority, sequences, vector)))
