"""The protocols for buffers that several environments write to.

Writes gain an axis of environments. Reads do not: they give rows, as any buffer's do.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from rlspec_properties.chapters.buffer.protocol import BufferAdapter, BufferSpec, WritingAdapter
from rlspec_properties.chapters.returns.protocol import ReturnsAdapter, ReturnsSpec
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Rows
from rlspec_properties.core.verdicts import Unsupported


@dataclass(frozen=True, kw_only=True)
class VectorSpec(BufferSpec):
    """`capacity` counts the rows of all environments together. `example` is one row."""

    envs: int


@dataclass(frozen=True, kw_only=True)
class VectorReturnsSpec(VectorSpec, ReturnsSpec):
    """The n-step buffer to build, for several environments."""


class VectorWritingAdapter(WritingAdapter):
    """`add` gets one step, with a first axis of environments.

    `extend` and `load` get several, with axes of steps and then environments. Declarations that
    speak of the capacity, or of the newest row, hold for each environment.
    """

    rounding: ClassVar[Literal["up", "down", "none"]] = "up"
    """How it rounds a capacity that the environments do not divide. With "none" it gets none."""

    def add_to(self, rows: Rows, envs: Array) -> None:
        """Store one step of these environments alone. Row i is that of environment `envs[i]`."""
        raise Unsupported


class VectorAdapter(VectorWritingAdapter, BufferAdapter):
    """One replay buffer for several environments. Its length counts the rows of them all.

    `ordered` gives each environment's rows oldest first, and may interleave the environments.
    `rewrite` gets the rows environment by environment.
    """

    @abstractmethod
    def __init__(self, spec: VectorSpec) -> None: ...


class VectorReturnsAdapter(VectorWritingAdapter, ReturnsAdapter):
    """One n-step buffer for several environments."""

    @abstractmethod
    def __init__(self, spec: VectorReturnsSpec) -> None: ...
