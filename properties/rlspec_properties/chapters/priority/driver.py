"""Driving prioritised buffers, also through the histories of earlier chapters."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from rlspec_properties.chapters.buffer.cases import History
from rlspec_properties.chapters.buffer.driver import BufferDriver
from rlspec_properties.chapters.priority.cases import PriorityHistory, PriorityVectorHistory
from rlspec_properties.chapters.priority.playing import PlayedPriority, PlayedPriorityVector
from rlspec_properties.chapters.priority.protocol import PriorityAdapter, PriorityVectorAdapter
from rlspec_properties.chapters.vector.driver import VectorDriver
from rlspec_properties.chapters.vector.protocol import VectorAdapter
from rlspec_properties.core.driver import driver

DESIGNS: list[tuple[str, object]] = [
    ("stratified", True),
    ("weights_over", "batch"),
    ("weights_over", "buffer"),
    ("new_priority", "in the buffer"),
    ("new_priority", "of all time"),
    *(("epsilon", 10.0**-digits) for digits in (2, 3, 4, 5, 6, 7, 8)),
]


@driver
class PriorityDriver(BufferDriver):
    protocol: ClassVar[type] = PriorityAdapter
    history_class: ClassVar[type[History]] = PriorityHistory
    adapter: type[PriorityAdapter]

    def start(self, history: History) -> PlayedPriority:
        return PlayedPriority(self, history)

    def play(self, history: History) -> PlayedPriority:
        run = super().play(history)
        assert isinstance(run, PlayedPriority)
        return run

    def declarations(self, refusal: bool) -> Iterable[tuple[str, Mapping[str, object]]]:
        for name, value in () if refusal else DESIGNS:
            if getattr(self.adapter, name) != value:
                yield f"{name} = {value!r}", {name: value}
        yield from super().declarations(refusal)


@driver
class PriorityVectorDriver(PriorityDriver, VectorDriver):
    protocol: ClassVar[type] = PriorityVectorAdapter
    history_class: ClassVar[type[History]] = PriorityVectorHistory

    @classmethod
    def drives(cls, adapter: type) -> bool:
        return issubclass(adapter, PriorityAdapter) and issubclass(adapter, VectorAdapter)

    def start(self, history: History) -> PlayedPriorityVector:
        return PlayedPriorityVector(self, history)
