"""The ways of saving the reference's buffers."""

from pathlib import Path
from typing import Any

from rlspec_properties.adapters import ref
from rlspec_properties.adapters import torch_parts as parts
from rlspec_properties.adapters.ref import priority, sequences, vector
from rlspec_properties.adapters.saving import Pickling, saving_by


class Saving(Pickling):
    ways = ("state_dict", "torch.save", "pickle")

    def save(self, way: str, folder: Path) -> Any:
        if way == "pickle":
            return super().save(way, folder)
        state = self.buffer.state_dict()
        return parts.serialized(state) if way == "torch.save" else state

    def restore(self, way: str, saved: Any) -> None:
        if way == "pickle":
            super().restore(way, saved)
        else:
            self.buffer.load_state_dict(parts.deserialized(saved) if way == "torch.save" else saved)


SUBJECTS = saving_by(Saving, *(each.SUBJECTS for each in (ref, priority, sequences, vector)))
