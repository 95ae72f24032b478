"""The ways of saving TorchRL's buffers."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

from rlspec_properties.adapters import torchrl
from rlspec_properties.adapters.saving import Pickling, saving_by
from rlspec_properties.adapters.torchrl import priority, sequences, vector


class Saving(Pickling):
    ways: ClassVar[Collection[str]] = ("dumps", "pickle", "state_dict")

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


class SavingRecipe(Saving):
    """The recipe's transform is made of lambdas, which nothing promises to pickle."""

    ways = ("dumps", "state_dict")


RECIPE = "CatFrames.make_rb_transform_and_sampler"
SUBJECTS = {
    **saving_by(Saving, *(each.SUBJECTS for each in (torchrl, priority, sequences, vector))),
    **saving_by(SavingRecipe, {RECIPE: sequences.SampledStacks}),
}
# It takes no single step, which `vector.step` reports, so there would be nothing to save.
del SUBJECTS["TensorDictReplayBuffer(ndim=2)"]
# It has the parts of `CatFrames(as_inverse)`, and files are slow.
del SUBJECTS["CatFrames(as_inverse, padding=constant)"]
