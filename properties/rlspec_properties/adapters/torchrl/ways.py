"""The ways of saving TorchRL's buffers."""

from pathlib import Path
from typing import Any

from rlspec_properties.adapters import torchrl
from rlspec_properties.adapters.saving import Pickling, saving_by
from rlspec_properties.adapters.torchrl import priority, sequences, vector


class Saving(Pickling):
    ways = ("dumps", "pickle", "state_dict")

    def save(self, way: str, folder: Path) -> Any:
        if way == "dumps":
            self.buffer.dumps(folder)
            return folder
        return self.buffer.state_dict() if way == "state_dict" else super().save(way, folder)

    def restore(self, way: str, saved: Any) -> None:
        if way == "pickle":
            super().restore(way, saved)
        else:
            (self.buffer.loads if way == "dumps" else self.buffer.load_state_dict)(saved)

    def counters(self) -> dict[str, Any]:
        return {"write_count": int(getattr(self.buffer, "write_count", 0))}


# Its files are slow, so these go unsaved: each of their parts is saved in another subject.
REPEATS = (
    "ReplayBuffer",
    "TensorDictReplayBuffer(ndim=2)",
    "SliceSampler(pad_output, cache_values)",
    "CatFrames.make_rb_transform_and_sampler",
    "CatFrames(as_inverse, padding=constant)",
)
BUFFERS = saving_by(Saving, *(each.SUBJECTS for each in (torchrl, priority, sequences, vector)))
SUBJECTS = {name: adapter for name, adapter in BUFFERS.items() if name not in REPEATS}
