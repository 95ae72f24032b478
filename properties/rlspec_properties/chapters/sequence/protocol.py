"""The protocols for frame stacks and slices.

An adapter that also derives from `VectorWritingAdapter` is written to by several environments.
"""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from rlspec_properties.chapters.buffer.protocol import BufferSpec, WritingAdapter
from rlspec_properties.core.declarations import NOT_EMPTY
from rlspec_properties.core.rows import Rows


@dataclass(frozen=True, kw_only=True)
class SequenceSpec(BufferSpec):
    """`window` counts the frames of a stack, or the steps of a slice. `example` has one frame."""

    window: int
    envs: int = 1


class SequenceAdapter(WritingAdapter):
    """What stacks and slices share: both are windows of one episode, drawn with replacement."""

    obs_depths: ClassVar[Annotated[Collection[int], (0, 1, 2), NOT_EMPTY]] = (0,)
    """The observations it takes: 0 is an array, 1 a dict of arrays, 2 a dict that holds a dict."""

    drawn: ClassVar[Literal["by last step", "by episode"]] = "by last step"
    """All last steps are alike. Or all episodes are, and then all full windows of the one drawn."""

    drops_short: ClassVar[bool] = False
    """It draws no window that would need padding."""

    keeps_evicted: ClassVar[bool] = False
    """A window reaches back into steps of its episode whose own rows have been evicted."""

    @abstractmethod
    def __init__(self, spec: SequenceSpec) -> None: ...


class StackAdapter(SequenceAdapter):
    """A buffer that gives stacks of frames.

    If it also derives from `BufferAdapter`, those reads give the newest frame alone.
    """

    padding: ClassVar[Literal["first"] | int] = "first"
    """What stands for the frames before the first: that frame again, or this number."""

    given_stacks: ClassVar[bool] = False
    """It compresses: writes get `obs` and `obs_next` as stacks, which the caller has padded."""

    @abstractmethod
    def stacks(self, count: int) -> Rows:
        """Draw `count` rows: `act`, and `obs` and `obs_next` with a second axis of frames."""


class SliceAdapter(SequenceAdapter):
    """A buffer that gives slices of consecutive steps."""

    padded_side: ClassVar[Literal["left", "right"]] = "left"
    """Where a short slice has its padding."""

    marks_last: ClassVar[bool] = False
    """It sets `truncated` at the last step of every slice."""

    @abstractmethod
    def slices(self, count: int) -> Rows:
        """Draw `count` slices: `act` and whichever other fields it gives, with an axis of steps.

        `mask` is false for padding. Without one, every step counts as real.
        """
