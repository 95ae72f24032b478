"""The protocols for proportional prioritised replay."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from rlspec_properties.chapters.buffer.protocol import BufferAdapter, BufferSpec
from rlspec_properties.chapters.vector.protocol import VectorAdapter, VectorSpec
from rlspec_properties.core.arrays import Array


@dataclass(frozen=True, kw_only=True)
class PrioritySpec(BufferSpec):
    """The prioritised buffer to build."""

    alpha: float
    beta: float


@dataclass(frozen=True, kw_only=True)
class PriorityVectorSpec(PrioritySpec, VectorSpec):
    """The prioritised buffer to build, for several environments."""


class PriorityAdapter(BufferAdapter):
    """One prioritised buffer. `sample` also returns each row's `index` and its `weight`.

    A row's mass is (priority + ε)^α. The first rows have priority 1.
    """

    epsilon: ClassVar[float | int] = 0
    """What it adds to each priority."""

    absolute: ClassVar[bool] = False
    """It takes the absolute value of a priority, so it may be given signed errors."""

    weights_over: ClassVar[Literal["buffer", "batch"]] = "buffer"
    """Weights are divided by the largest in the buffer, or in the sample."""

    stratified: ClassVar[bool] = False
    """A sample of n has one draw from each n-th of the total mass."""

    new_priority: ClassVar[Literal["of all time", "in the buffer"]] = "of all time"
    """Which maximum a new row gets. All time begins at the last reset."""

    @abstractmethod
    def __init__(self, spec: PrioritySpec) -> None: ...

    @abstractmethod
    def update(self, index: Array, priorities: Array) -> None:
        """Set the priorities of the rows at an `index` that `sample` returned."""


class PriorityVectorAdapter(PriorityAdapter, VectorAdapter):
    """One prioritised buffer for several environments, whose rows compete with each other."""

    @abstractmethod
    def __init__(self, spec: PriorityVectorSpec) -> None: ...
