"""What the adapters share whose library's buffers are pickled, and have other ways besides."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlspec_properties.chapters.buffer.protocol import WritingAdapter
from rlspec_properties.chapters.saved.protocol import SavingAdapter


class Pickling(SavingAdapter):
    buffer: Any

    def save(self, way: str, folder: Path) -> Any:
        return pickle.dumps(self.buffer)

    def restore(self, way: str, saved: Any) -> None:
        self.buffer = pickle.loads(saved)


def saving_by(saving: type[SavingAdapter], *subjects: Mapping[str, type]) -> dict[str, type]:
    """The buffers among these subjects, each with `saving` as one more base class."""
    return {
        name: type(adapter.__name__, (saving, adapter), {"__module__": adapter.__module__})
        for each in subjects
        for name, adapter in each.items()
        if issubclass(adapter, WritingAdapter)
    }
