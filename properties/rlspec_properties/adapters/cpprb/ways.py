"""The ways of saving cpprb's transitions. Its buffers cannot be pickled."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

from rlspec_properties.adapters import cpprb
from rlspec_properties.adapters.cpprb import priority, sequences
from rlspec_properties.adapters.saving import saving_by
from rlspec_properties.chapters.saved.protocol import SavingAdapter

SAFE, UNSAFE = "save_transitions", "save_transitions(safe=False)"


class Saving(SavingAdapter):
    buffer: Any
    ways: ClassVar[Collection[str]] = (SAFE,)
    rows_only = appends = ways

    def save(self, way: str, folder: Path) -> Any:
        self.buffer.save_transitions(path := str(folder / "rows.npz"), safe=way == SAFE)
        return path

    def restore(self, way: str, saved: Any) -> None:
        self.buffer.load_transitions(saved)


class SavingCompressed(Saving):
    """Without compression, `safe=False` is documented to do as `safe=True` does."""

    ways = rows_only = appends = (SAFE, UNSAFE)


SUBJECTS = {
    **saving_by(Saving, cpprb.SUBJECTS, priority.SUBJECTS),
    **saving_by(SavingCompressed, sequences.SUBJECTS),
}
