"""The protocol for replay buffers.

An adapter overrides the operations that its library has, and declares in class attributes the
design choices that its library documents. It only translates: it never emulates an operation,
repairs a result or patches the library.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from rlspec_properties.core.arrays import Array
from rlspec_properties.core.declarations import NOT_EMPTY, Seeding
from rlspec_properties.core.rows import Row, Rows
from rlspec_properties.core.verdicts import Unsupported

WRITES = ("add", "extend", "load", "rewrite")
READS = ("sample", "contents", "ordered", "shuffled", "get")
UNPAIRED = ("terminated", "truncated", "newest")  # the rows that have no successor


@dataclass(frozen=True, kw_only=True)
class BufferSpec:
    """The buffer to build."""

    capacity: int
    seed: int
    device: str
    example: Row = field(repr=False)
    """A row with the keys, shapes and dtypes of all rows, for libraries that declare them."""


class WritingAdapter(ABC):  # noqa: B024 (its subclasses have the abstract methods)
    """What buffers and n-step buffers share: the ways in."""

    seeding: ClassVar[Seeding] = "own"
    """It draws from a generator seeded by `spec.seed`, from a global one, or takes no seed."""

    obs_stored_once: ClassVar[bool] = False
    """It reads `obs_next` from the following row.

    So a row waits for its successor, a truncated row is dropped, and `obs_next` of a terminated
    row is not judged.
    """

    capacity_in_steps: ClassVar[bool] = False
    """It keeps the newest `capacity` steps, those that wait or are dropped included.

    If not, `capacity` is the number of rows that a full buffer can sample.
    """

    lacks_obs_next: ClassVar[Annotated[Collection[str], UNPAIRED]] = ()
    """It gives these rows out, but has not kept their own `obs_next`, which is then not judged."""

    withholds: ClassVar[Annotated[Collection[str], UNPAIRED[1:]]] = ()
    """It never gives these rows out."""

    time_limits: ClassVar[bool] = True
    """It can tell a time limit from a termination. If not, it is given terminations alone."""

    obs_ranks: ClassVar[Annotated[Collection[int], NOT_EMPTY]] = (0, 1, 2, 3)
    """The numbers of axes that an observation may have: 0 is a scalar, and 1 a vector."""

    act_ranks: ClassVar[Annotated[Collection[int], NOT_EMPTY]] = (0, 1)
    """The same for an action."""

    min_capacity: ClassVar[int] = 1
    """The smallest capacity that it takes."""

    refuses_extend: ClassVar[Annotated[Collection[str], ("empty", "overfull")]] = ()
    """It refuses an `extend` by no rows, or by more rows than the capacity."""

    @classmethod
    def stored_dtype(cls, key: str, given: np.dtype[Any]) -> np.dtype[Any]:
        """The dtype to which the library is documented to cast a top-level field."""
        return given

    def add(self, row: Row) -> None:
        """Store one step, and end the episode if a flag is set.

        A buffer that is filled once leaves this out, and has `load`.
        """
        raise Unsupported

    def extend(self, rows: Rows) -> None:
        """Store consecutive steps with one call of the library."""
        raise Unsupported

    def load(self, rows: Rows) -> None:
        """Replace this new buffer with one that the library builds from `capacity` steps."""
        raise Unsupported

    def reset(self) -> None:
        """Forget every row."""
        raise Unsupported


class BufferAdapter(WritingAdapter):
    """One replay buffer. Reads return the library's own arrays or tensors, uncopied."""

    obs_depths: ClassVar[Annotated[Collection[int], (0, 1, 2), NOT_EMPTY]] = (0,)
    """The observations it takes: 0 is an array, 1 a dict of arrays, 2 a dict that holds a dict."""

    replacement: ClassVar[bool | Literal["if short"]] = True
    """`sample` draws with replacement. If not, each call is a fresh draw that repeats no row.

    With "if short" it repeats rows only when it is asked for more than it holds.
    """

    oversamples: ClassVar[bool] = True
    """`sample` with replacement may be asked for more rows than the buffer holds."""

    merged_flags: ClassVar[bool] = False
    """Reads have one flag, returned as `terminated`, and no `truncated`."""

    typed: ClassVar[bool] = False
    """Columns are declared from `spec.example`, and later values are cast to them by design."""

    extra_columns: ClassVar[bool] = False
    """Rows may have keys besides the six."""

    by_reference: ClassVar[Annotated[Collection[str], WRITES]] = ()
    """The names of the writes that are documented to keep the caller's arrays."""

    views: ClassVar[Annotated[Collection[str], READS]] = ()
    """The names of the reads that are live views of the storage by design."""

    @abstractmethod
    def __init__(self, spec: BufferSpec) -> None: ...

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows that can be sampled."""

    @abstractmethod
    def sample(self, count: int) -> Rows:
        """Draw `count` rows at random."""

    def contents(self) -> Rows:
        """Every row once, in no promised order."""
        raise Unsupported

    def ordered(self) -> Rows:
        """Every row once, oldest first."""
        raise Unsupported

    def shuffled(self) -> Rows:
        """Every row once, in random order."""
        raise Unsupported

    def get(self, index: Array) -> Rows:
        """The rows at the `index` that a read returned."""
        raise Unsupported

    def rewrite(self, rows: Rows) -> None:
        """Replace all live rows, oldest first, with rows that may have further columns."""
        raise Unsupported
