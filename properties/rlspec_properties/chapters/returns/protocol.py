"""The protocol for n-step returns."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from rlspec_properties.chapters.buffer.protocol import BufferSpec, WritingAdapter
from rlspec_properties.core.arrays import Array


@dataclass(frozen=True, kw_only=True)
class ReturnsSpec(BufferSpec):
    """The n-step buffer to build."""

    gamma: float
    horizon: int


class ReturnsAdapter(WritingAdapter):
    """One n-step buffer, together with the code that turns its samples into targets."""

    @abstractmethod
    def __init__(self, spec: ReturnsSpec) -> None: ...

    @classmethod
    def held_back(cls, horizon: int) -> int:
        """At most how many of the newest rows wait for their window to fill."""
        return 0

    @abstractmethod
    def targets(self, value: Callable[[Array], Array], draws: int) -> tuple[Array, ...]:
        """Return `act` and the n-step target of every row, or of `draws` sampled rows.

        `value` maps a batch of observations to a vector of bootstrap values. A third array, each
        row's `obs` as the critic would get it, lets `returns.own-step` judge that too.
        """
